package evidence

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

func documentWith(maxRows int) string {
	return fmt.Sprintf(`{"agents":{"lark":{"databases":["crm"],"principal":"of-lark"},"wren":{"databases":["shop"],"limits":{"max_rows":%d}}},`+
		`"audit":{"literals":"keep"},"databases":{"crm":{"host":"of-crm"},"shop":{"host":"of-shop"}}}`, maxRows)
}

func TestEveryKeptCallHasItsPolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{FileBytes: 2 << 10, Retention: 30 * time.Second})
		documents := map[string]string{}
		var hashes []string
		for i := range 40 {
			if i%15 == 0 {
				hashes = append(hashes, must(log.AddPolicy(documentWith(i))))
				documents[hashes[len(hashes)-1]] = documentWith(i)
			}
			call(log, audit.Intent{Policy: hashes[max(0, len(hashes)-1-i%2)]}, audit.OK) // a call can outlast its policy
			time.Sleep(2 * time.Second)
		}
		check(t, log.Close())
		for files := must(logfile.Snap(dir)).Files; len(files) > 0; files = files[1:] {
			scan := Scan{Policies: Policies{}}
			scan.Call = func(call *Call) error {
				if got := scan.Policies[call.Policy].Document(); got != documents[call.Policy] {
					t.Errorf("record %d has the policy %s", call.Seq, got)
				}
				return nil
			}
			if found, _ := run(dir, &scan); found.First == 0 {
				t.Fatal("retention has removed nothing")
			}
			check(t, os.Remove(files[0].Path))
		}
	})
}

func TestBundleCarriesThePoliciesOfItsOwnAgentsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		log := open(t, dir, audit.Options{FileBytes: 2 << 10})
		for _, maxRows := range []int{111, 111, 222, 333} {
			hash := must(log.AddPolicy(documentWith(maxRows)))
			for _, agent := range []string{"lark", "wren"} {
				actor := audit.Actor{Agent: agent, Session: "with-" + agent[:1]}
				call(log, audit.Intent{Actor: actor, Policy: hash}, audit.OK)
				check(t, log.Event(audit.Event{Type: "login", Actor: actor, Policy: hash}))
			}
			time.Sleep(time.Second)
		}
		check(t, log.Close())
		until := time.Now().Add(-time.Second)
		for i, filter := range []Filter{{Agents: []string{"wren"}}, {Sessions: []string{"with-w"}}, {Sessions: []string{"with-w"}}} {
			filter.Until = until
			bundle := bundleOf(t, dir, filter, i == 2)
			must(VerifyBundle(t.Context(), bytes.NewReader(bundle), keyOf(must(logfile.Snap(dir)))))
			for text, want := range map[string]int{`rows\":111`: 1, `rows\":222`: 1, `rows\":333`: 0, "of-shop": 2, "literals": 2, "lark": 0, "crm": 0, `"v":2`: 0} {
				if got := strings.Count(string(bundle), text); got != want {
					t.Errorf("%s: the bundle has %s %d times, want %d", &filter, text, got, want)
				}
			}
		}
	})
}

func TestAnAgentsPolicyHoldsOnlyItsOwnQueriesAndIssuers(t *testing.T) {
	const document = `{"agents":{"lark":{"queries":["both","pay"]},"wren":{"queries":["both"]}},` +
		`"issuers":{"hr":{"agents":["lark"]},"web":{"agents":["wren"]}},"queries":{"both":{"statement":"1"},"pay":{"statement":"2"}}}`
	parts := must(policy.Split(document))
	if got := parts.Document(); got != document || !parts.Whole() {
		t.Errorf("the whole is %s", got)
	}
	const want = `{"agents":{"wren":{"queries":["both"]}},"issuers":{"web":{"agents":["wren"]}},"queries":{"both":{"statement":"1"}}}`
	if got := parts.Only([]string{"wren"}).Document(); got != want {
		t.Errorf("wren's is %s", got)
	}
}
