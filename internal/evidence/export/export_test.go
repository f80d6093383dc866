package export

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
)

const fixture = "../testdata/format-1"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func exported(t *testing.T, dir string, options Options) string {
	t.Helper()
	var out strings.Builder
	if _, _, err := Write(t.Context(), &out, must(logfile.Snap(dir)), evidence.Scan{}, options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

// logOf writes a call and an event for each text, with that text in every field that a client can fill.
func logOf(t *testing.T, texts ...string) (dir string) {
	dir = t.TempDir()
	log := must(audit.Open(dir, audit.Options{Sync: func(*os.File) error { return nil }}))
	for _, text := range texts {
		actor := audit.Actor{Agent: text, Principal: text, Application: text, Database: text, Dialect: "postgres"}
		receipt := must(log.Intend(audit.Intent{Actor: actor, SQL: text, Tables: []string{text}, Params: []audit.Param{{Text: text}}}))
		log.Finish(receipt, audit.Outcome{Result: audit.Failed, Error: text})
		if err := log.Event(audit.Event{Type: "halt", Actor: actor, Details: map[string]string{text: text}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
	return dir
}

// objects decodes JSON lines, and flattens each object's members to paths such as "actor.user.name".
func objects(t *testing.T, text string) (all []map[string]string) {
	t.Helper()
	var flatten func(into map[string]string, prefix string, object []byte)
	flatten = func(into map[string]string, prefix string, object []byte) {
		var members map[string]json.RawMessage
		if err := json.Unmarshal(object, &members); err != nil {
			t.Fatalf("%s: %v", object, err)
		}
		for key, value := range members {
			var text string
			if json.Unmarshal(value, &text) != nil {
				text = string(value)
			}
			if into[prefix+key] = text; value[0] == '{' {
				flatten(into, prefix+key+".", value)
			}
		}
	}
	for line := range strings.Lines(text) {
		all = append(all, map[string]string{})
		flatten(all[len(all)-1], "", []byte(line))
	}
	return all
}

func expect(t *testing.T, object map[string]string, pairs string) {
	t.Helper()
	for pair := range strings.SplitSeq(pairs, "; ") {
		key, want, _ := strings.Cut(pair, "=")
		if got, ok := object[key]; !ok || got != want {
			t.Errorf("%s is %q, want %q", key, got, want)
		}
	}
}

func TestJSONLinesAndCSVHoldTheSameFields(t *testing.T) {
	calls := objects(t, exported(t, fixture, Options{Format: "jsonl"}))
	expect(t, calls[0], `time=2026-03-04T09:00:01.000000Z; agent=wren; principal=analytics; client=10.0.0.7:51234; application=psql; `+
		`database=shop; dialect=postgres; params=["7"]; fingerprint=50fde20626009aba; tables=["public.orders"]; policy=3f1c9b7e0a5d4c21; `+
		`verdict=allowed; rule=; outcome=ok; error=; rows=1; bytes=17; duration_ms=0.412; kind=call`)
	expect(t, calls[1], `sql_base64=U0VMRUNUICdjYWbpJywgPywgPw==; params=["\\xff",null]; tables=[]; outcome=error`)
	expect(t, calls[2], `verdict=refused; outcome=refused; rule=write; redacted=secrets; params=[]`)

	for _, events := range []bool{false, true} {
		text, marked := strings.CutPrefix(exported(t, fixture, Options{Format: "csv", Events: events}), "\ufeff")
		rows := must(csv.NewReader(strings.NewReader(text)).ReadAll())
		want := objects(t, exported(t, fixture, Options{Format: "jsonl", Events: events}))
		if !marked || len(rows) != len(want)+1 || strings.Count(text, "\r\n") != len(rows) {
			t.Fatalf("%d rows for %d objects:\n%q", len(rows), len(want), text)
		}
		for i, object := range want {
			for column, name := range rows[0] {
				if value, ok := object[name]; !ok || rows[i+1][column] != strings.ReplaceAll(value, "\ufffd", `\xe9`) {
					t.Errorf("%s is %q in CSV and %q in JSON", name, rows[i+1][column], value)
				}
			}
		}
	}
}

func TestCellsStayText(t *testing.T) {
	for text, want := range map[string]string{
		`=HYPERLINK("a","b")`: `'=HYPERLINK("a","b")`, "+1": "'+1", "-- c\nSELECT 1": "'-- c\nSELECT 1", "@SUM(1)": "'@SUM(1)",
		"\t=1": "'\t=1", " \n=1": "' \n =1", "＝1": "'＝1", "\x00=1\x1b": `\x00=1\x1b`, "a,\"b\"\né=": "a,\"b\"\né=",
		"SELECT 1;=1+1;\r\n-- c\n@a;\"+b; c": "SELECT 1; =1+1;\n -- c\n @a; \"+b; c",
		strings.Repeat("é", 20000):           strings.Repeat("é", 16000) + "… [8000 more bytes]",
	} {
		rows := must(csv.NewReader(strings.NewReader(exported(t, logOf(t, text), Options{Format: "csv"}))).ReadAll())
		if got := rows[1][9]; got != want {
			t.Errorf("%.40q became %.40q, want %.40q", text, got, want)
		}
		for _, cell := range rows[1] {
			if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 || len(cell) > 32767 {
				t.Errorf("%.40q gave the cell %.40q", text, cell)
			}
		}
	}
}

func TestOCSFEvents(t *testing.T) {
	calls := objects(t, exported(t, fixture, Options{Format: "ocsf"}))
	events := objects(t, exported(t, fixture, Options{Format: "ocsf", Events: true}))
	// What version 1.8.0 of the schema requires of each class, and one of each set of alternatives.
	required := map[string]string{
		"6005": "actor.user.name src_endpoint.ip database.name database.type_id query_info.query_string policy.name",
		"3002": "user.name service.name",
		"0":    "activity_name",
	}
	byName := map[string]map[string]string{}
	for _, event := range append(events, calls...) {
		for key := range strings.FieldsSeq("activity_id category_uid class_uid severity_id time type_uid metadata.product.name " + required[event["class_uid"]]) {
			if _, ok := event[key]; !ok {
				t.Errorf("%s is missing from %v", key, event)
			}
		}
		var class, activity int
		must(fmt.Sscan(event["class_uid"]+" "+event["activity_id"], &class, &activity))
		expect(t, event, fmt.Sprintf("metadata.version=1.8.0; type_uid=%d; category_uid=%d", class*100+activity, class/1000))
		byName[event["activity_name"]+" "+event["status"]] = event
	}
	expect(t, calls[0], `class_uid=6005; activity_id=4; action_id=1; disposition_id=1; status_id=1; time=1772614801000; `+
		`metadata.profiles=["security_control"]; src_endpoint.ip=10.0.0.7; src_endpoint.port=51234; table.name=public.orders; unmapped.principal=analytics`)
	expect(t, calls[1], "action_id=1; status_id=2; src_endpoint.ip=2001:db8::7")
	expect(t, calls[2], "action_id=2; disposition_id=2; status_id=2; unmapped.rule=write")
	expect(t, calls[4], "action_id=1; status_id=0")
	expect(t, byName["Logon Success"], "class_uid=3002; activity_id=1; status_id=1; user.name=wren")
	expect(t, byName["Logon Failure"], "class_uid=3002; activity_id=1; status_id=2; user.name=root")
	expect(t, byName["Logoff Success"], "class_uid=3002; activity_id=2")
	expect(t, byName["halt Success"], "class_uid=0; unmapped.operator=root")
}

func TestRedactionAppliesToEveryFormat(t *testing.T) {
	dir := t.TempDir()
	log := must(audit.Open(dir, audit.Options{}))
	for _, sql := range []string{"SELECT 'hidden\xff', $1", "SELECT $1, 'hidden " + strings.Repeat("hidden ", 500) + "'"} {
		intent := audit.Intent{SQL: sql, Params: []audit.Param{{Text: "hidden"}}}
		log.Finish(must(log.Intend(intent)), audit.Outcome{Result: audit.Failed, Error: "bad value hidden"})
		intent.Rule, intent.Error, intent.SQL, intent.Fingerprint = "parse", `near "hidden"`, sql+" 'hidden", "of hidden"
		must(log.Intend(intent))
	}
	defer log.Close()
	for _, format := range Formats {
		count := func(options Options) int {
			text := exported(t, dir, options)
			text = strings.NewReplacer(Style+reportCSS, "", reportJS, "", `"controls" hidden`, "").Replace(text)
			return strings.Count(text, "hidden") + strings.Count(text, "base64")
		}
		if plain, redacted := count(Options{Format: format}), count(Options{Format: format, Redact: true}); plain == 0 || redacted != 0 {
			t.Errorf("%s: the value appears %d times, and %d when redacted", format, plain, redacted)
		}
	}
}

func TestTerminalLinesHoldNoControls(t *testing.T) {
	dir := logOf(t, "a\x1b[2J\r\n\x07\u009b\x9b\u202eb é")
	lines := AppendCallText(nil, &must(evidence.Calls(dir, evidence.Filter{}))[0])
	lines = AppendEventText(lines, &must(evidence.Events(dir, evidence.Filter{}))[0])
	raw := bytes.ContainsFunc(lines, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) })
	if raw || !utf8.Valid(lines) || bytes.Count(lines, []byte("\n")) != 2 || !bytes.Contains(lines, []byte(`a\x1b[2J \a\u009b\x9b\u202eb é`)) {
		t.Errorf("got %q", lines)
	}
}

func TestFileAppearsWholeOrNotAtAll(t *testing.T) {
	dir := logOf(t, "a")
	path, failure := filepath.Join(dir, "out"), errors.New("failure")
	for _, c := range []struct {
		text string
		err  error
		want string
	}{{"first", nil, "first"}, {"second", failure, "first"}, {"third", Keep(failure), "third"}} {
		err := ToFile(path, nil, logfile.Dir(dir), func(out io.Writer) error { must(io.WriteString(out, c.text)); return c.err })
		if got := string(must(os.ReadFile(path))); got != c.want || (err == nil) != (c.err == nil) || len(must(os.ReadDir(dir))) != 3 {
			t.Errorf("writing %s left %q, %v", c.text, got, err)
		}
	}
	if mode := must(os.Stat(path)).Mode().Perm(); mode != 0o600 {
		t.Errorf("the file has mode %v", mode)
	}
	for _, precious := range []string{"audit/" + logfile.FileName(0), "audit/checkpoint", "audit.key"} {
		if ToFile(filepath.Join(dir, precious), nil, logfile.Dir(dir), func(io.Writer) error { return nil }) == nil {
			t.Errorf("%s was overwritten", precious)
		}
	}
}
