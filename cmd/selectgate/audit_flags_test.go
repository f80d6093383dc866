package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"

	"github.com/selectgate/selectgate/audit"
)

const oneCall = "01KJMA0FM0Y6A0EN45HDNC2PTF"

// exportFlags has a use of every flag of `audit export`.
var exportFlags = []string{
	"--format=csv", "--format=ocsf", "--format=html", "--json", "--output=DIR/out", "--bundle=-", "--events", "--redact", "--prepares",
	"--since=2000-01-01T00:00:01Z", "--until=2000-01-01T00:00:02Z", "--agent=wren", "--principal=ann", "--database=shop", "--session=s1",
	"--table=orders", "--column=email", "--verdict=allowed", "--text=select",
	"--call=" + oneCall, "--rule=rows", "--outcome=overflow,ok,refused", "--min-duration=1s", "--checkpoint=DIR/kept", "--config=DIR/other.yaml", "--state-dir=DIR/other",
}

// writeLogForEveryFlag writes, for each filter of exportFlags, a call and an event that only it leaves out.
func writeLogForEveryFlag(t *testing.T, dir, application string) {
	log, err := audit.Open(dir, audit.Options{Sync: func(*os.File) error { return nil }})
	if err != nil {
		t.Fatal(err)
	}
	write := func(change func(*audit.Intent, *audit.Outcome)) {
		intent := audit.Intent{
			Call:  oneCall,
			Actor: audit.Actor{Agent: "wren", Principal: "ann", Database: "shop", Session: "s1", Application: application},
			SQL:   "SELECT 'literal', '" + application + "' AS " + application, Tables: []string{"public.orders"}, Columns: []string{"public.orders.email"},
		}
		outcome := audit.Outcome{Result: audit.Overflow, Rule: "rows", Duration: time.Second}
		change(&intent, &outcome)
		receipt, intentErr := log.Intend(intent)
		log.Finish(receipt, outcome)
		err = errors.Join(err, intentErr, log.Event(audit.Event{Type: "login_failed", Actor: intent.Actor, Error: `no "such" luck`}))
	}
	same := func(*audit.Intent, *audit.Outcome) {}
	write(same)
	time.Sleep(time.Second)
	for _, change := range []func(*audit.Intent, *audit.Outcome){
		same,
		func(i *audit.Intent, o *audit.Outcome) { i.Prepare, o.Result = true, audit.OK },
		func(i *audit.Intent, _ *audit.Outcome) { i.Call = "" },
		func(_ *audit.Intent, o *audit.Outcome) { o.Rule = "bytes" },
		func(_ *audit.Intent, o *audit.Outcome) { o.Duration = 0 },
		func(_ *audit.Intent, o *audit.Outcome) { o.Result = audit.Truncated },
		func(i *audit.Intent, _ *audit.Outcome) { i.Agent = "lark" },
		func(i *audit.Intent, _ *audit.Outcome) { i.Principal = "bob" },
		func(i *audit.Intent, _ *audit.Outcome) { i.Database = "crm" },
		func(i *audit.Intent, _ *audit.Outcome) { i.Session = "s2" },
		func(i *audit.Intent, _ *audit.Outcome) { i.Tables = nil },
		func(i *audit.Intent, _ *audit.Outcome) { i.Columns = nil },
		func(i *audit.Intent, _ *audit.Outcome) { i.SQL = "VALUES (1)" },
		func(_ *audit.Intent, o *audit.Outcome) { o.Result = audit.Refused },
	} {
		write(change)
	}
	time.Sleep(time.Second)
	write(same)
	if err := errors.Join(err, log.Close()); err != nil {
		t.Fatal(err)
	}
}

// A flag works if the result changes when it is left out. The clock stands still, so that nothing else changes it.
func TestEveryPairOfExportFlagsWorksOrIsRefused(t *testing.T) {
	auditExportCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		if !slices.ContainsFunc(exportFlags, func(use string) bool { return flagName(use) == flag.Name }) {
			t.Errorf("exportFlags lacks --%s", flag.Name)
		}
	})
	dir := t.TempDir()
	auditWrite(t, filepath.Join(dir, "selectgate.yaml"), "state_dir: .\n")
	auditWrite(t, filepath.Join(dir, "other.yaml"), "state_dir: other\n")
	t.Setenv("SELECTGATE_CONFIG", filepath.Join(dir, "selectgate.yaml"))
	synctest.Test(t, func(t *testing.T) { writeLogForEveryFlag(t, filepath.Join(dir, "other"), "other") })
	synctest.Test(t, func(t *testing.T) {
		if log, err := audit.Open(dir, audit.Options{}); err != nil || log.Close() != nil {
			t.Fatal("beginning the log:", err)
		}
		kept, _ := os.ReadFile(filepath.Join(dir, "audit", "checkpoint"))
		auditWrite(t, filepath.Join(dir, "kept"), string(kept))
		writeLogForEveryFlag(t, dir, "first")
		export := func(uses ...string) (result string, refused bool) {
			var out strings.Builder
			cmd := auditExportCommand()
			cmd.SetOut(&out)
			cmd.SetErr(io.Discard)
			cmd.SetArgs(strings.Fields(strings.ReplaceAll(strings.Join(uses, " "), "DIR", dir)))
			err := cmd.ExecuteContext(t.Context())
			if _, refused = errors.AsType[usageError](err); err != nil && !refused {
				t.Errorf("%s: %v", uses, err)
			}
			written, _ := os.ReadFile(filepath.Join(dir, "out"))
			_ = os.Remove(filepath.Join(dir, "out"))
			return fmt.Sprintf("%s\x00%s", &out, written), refused
		}
		refusals := map[string]bool{}
		for _, a := range exportFlags {
			alone, _ := export(a)
			for _, b := range exportFlags {
				if flagName(a) == flagName(b) {
					continue
				}
				switch both, refused := export(a, b); {
				case flagName(a) == "checkpoint" || flagName(b) == "checkpoint": // a whole bundle holds the proof anyway
					if refused != (flagName(a) != "bundle" && flagName(b) != "bundle") {
						t.Errorf("%s %s: refused is %t", a, b, refused)
					}
				case refused:
					refusals[min(flagName(a), flagName(b))+"+"+max(flagName(a), flagName(b))] = true
				case b == "--json": // it asks for the default
					if !strings.Contains(both, `{"time":"`) {
						t.Errorf("%s %s gave %.80q", a, b, both)
					}
				case b == "--prepares" && a == "--bundle=-": // the whole log has them anyway
					if !strings.Contains(both, `"kind":"prepare"`) {
						t.Errorf("%s %s holds no prepare", a, b)
					}
				case both == alone:
					t.Errorf("%s does nothing beside %s", b, a)
				}
			}
		}
		want := "bundle+format bundle+json bundle+output bundle+redact call+events column+events config+state-dir events+format " +
			"events+min-duration events+outcome events+prepares events+rule events+table events+text events+verdict format+json"
		if got := strings.Join(slices.Sorted(maps.Keys(refusals)), " "); got != want {
			t.Errorf("these were refused:\n%s\nwant\n%s", got, want)
		}
	})
}

func flagName(use string) string {
	name, _, _ := strings.Cut(strings.TrimPrefix(use, "--"), "=")
	return name
}

func TestAFailedLoginsUnknownNamesAreRedacted(t *testing.T) {
	for _, stored := range []bool{true, false} {
		dir, run := auditFixture(t)
		log, err := audit.Open(dir, audit.Options{Redact: stored})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(
			// psql gives the user's name as the database's too, and `mysql -p secret` takes the password for one.
			log.Event(audit.Event{Type: "login_failed", Actor: audit.Actor{Database: "hunter2"}, Details: map[string]string{"user": "hunter2"}}),
			log.Event(audit.Event{
				Type: "login_failed", Actor: audit.Actor{Agent: "wren", Database: "hunter2"},
				Error: `database "hunter2" is not open`, Details: map[string]string{"user": "wren.token"},
			}),
			log.Close(),
		); err != nil {
			t.Fatal(err)
		}
		if whole := run(0, "export --bundle -"); strings.Contains(whole, "hunter2") == stored {
			t.Errorf("with Redact %t, the log holds:\n%s", stored, whole)
		}
		for _, line := range []string{"export", "export --format csv", "export --format ocsf", "tail --follow=false", "tail --follow=false --json"} {
			if got := run(0, line+" --events --redact", "wren.token"); strings.Contains(got, "hunter2") {
				t.Errorf("audit %s gave:\n%s", line, got)
			}
		}
	}
}

func TestWhoReadAColumnIsOneCommand(t *testing.T) {
	dir, run := auditFixture(t)
	log, err := audit.Open(dir, audit.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for agent, intent := range map[string]audit.Intent{
		"masked": {Columns: []string{"public.customers.email"}, Masked: []string{"public.customers.email"}, Filtered: []string{"public.customers"}},
		"viewer": {Tables: []string{"public.contacts"}, Columns: []string{"public.contacts.email"}, Behind: []string{"public.customers"}},
		"dotted": {Columns: []string{"public.old.customers.e.mail"}},
		"other":  {Columns: []string{"email.customers.id", "public.customers.email_verified"}},
	} {
		intent.Agent = agent
		_, intentErr := log.Intend(intent)
		err = errors.Join(err, intentErr)
	}
	if err := errors.Join(err, log.Close()); err != nil {
		t.Fatal(err)
	}
	for flags, want := range map[string][]string{
		"--column customers.email": {"masked", "viewer"}, "--column EMAIL": {"masked", "viewer"}, "--column public.customers.*": {"masked", "other", "viewer"},
		`--column "old.customers"."e.mail"`: {"dotted"}, "--table customers": {"viewer"}, "--column phone,contacts.email": {"viewer"},
	} {
		got := run(0, "export "+flags)
		if strings.Count(got, "\n") != len(want) || slices.ContainsFunc(want, func(agent string) bool { return !strings.Contains(got, `"agent":"`+agent) }) {
			t.Errorf("%s gave:\n%s", flags, got)
		}
	}
	const fields = `"columns":["public.customers.email"],"masked":["public.customers.email"],"filtered":["public.customers"],"behind":[]`
	run(0, "export --agent masked", fields)
	run(0, "export --agent masked --format ocsf", fields)
	run(0, "export --agent viewer --format csv", "record,columns,masked,filtered,behind", `,"[""public.contacts.email""]","[]","[]","[""public.customers""]"`)
	run(2, "export --column a.b.c.d", "two or three parts")
}
