package configedit

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

const (
	databases     = "databases:\n  shop: {dsn: 'postgres://reader@localhost/shop'}\n"
	jsonDatabases = `"databases": {"shop": {"dsn": "postgres://reader@localhost/shop"}}`
	newBlock      = "  bob:\n    password_hash: \"HASH\"\n    databases: [\"shop\"]\n    catalog: \"scoped\"\n"
	newFlow       = `"bob": {"password_hash": "HASH", "databases": ["shop"], "catalog": "scoped"}`
)

var hash = credential.New("secret").Encode()

// check runs an edit on a text in which «old|new» marks the only bytes that may change.
func check(t *testing.T, edit func([]byte, string, Agent) (*Change, error), marked string) {
	t.Helper()
	t.Setenv("BOB_PASSWORD", "from the environment")
	head, rest, _ := strings.Cut(marked, "«")
	middle, tail, _ := strings.Cut(rest, "»")
	removed, added, _ := strings.Cut(middle, "|")
	before, want := head+removed+tail, head+strings.ReplaceAll(added, "HASH", hash)+tail
	change, err := edit([]byte(before), "selectgate.yaml", Agent{Name: "bob", PasswordHash: hash})
	if err != nil {
		t.Fatal(err)
	}
	if string(change.Text) != want || json.Valid([]byte(before)) != json.Valid(change.Text) {
		t.Errorf("got\n%q\nwant\n%q", change.Text, want)
	}
}

func TestAddChangesNothingElse(t *testing.T) {
	usual := "# agents: a comment\n" + databases + "agents:  # who {may} log in\n«|" + newBlock + "»  # The first.\n  wren:\n    password: ${BOB_PASSWORD}\n    databases: [shop]\n\nlimits: {max_rows: 5}\n"
	for name, marked := range map[string]string{
		"among others":      usual,
		"CRLF and a BOM":    "\uFEFF" + strings.ReplaceAll(usual, "\n", "\r\n"),
		"four spaces":       databases + "agents:\n«|    bob:\n        password_hash: \"HASH\"\n        databases: [\"shop\"]\n        catalog: \"scoped\"\n»    wren: {databases: [shop]}\n",
		"an empty section":  "agents:\n«|" + newBlock + "»" + databases,
		"no section":        databases + "«|agents:\n" + newBlock + "»",
		"no final newline":  strings.TrimSpace(databases) + "«|\nagents:\n" + newBlock + "»",
		"null":              databases + "agents: «~|{" + newFlow + "}»\n",
		"empty braces":      databases + "agents: {«|" + newFlow + "»} # none yet\n",
		"braces":            databases + "agents: {«|" + newFlow + ",»wren: {databases: [shop]}}\n",
		"JSON":              "{\n " + jsonDatabases + ",\n \"agents\": {«|" + newFlow + ",»\n  \"wren\": {\"databases\": [\"shop\"]}}\n}\n",
		"JSON, no section":  "{«|\"agents\": {" + newFlow + "},»" + jsonDatabases + "}",
		"an agent 'agents'": databases + "agents:\n«|" + newBlock + "»  agents:\n    databases: [shop]\n",
	} {
		t.Run(name, func(t *testing.T) { check(t, Add, marked) })
	}
}

func TestSetPasswordChangesNothingElse(t *testing.T) {
	const (
		head = databases + "agents:\n  al:\n    password: other\n    databases: [shop]\n"
		tail = "  cy:\n    password: 'other'\n    databases: [shop]\n"
		to   = "|password_hash: \"HASH\"»"
	)
	for name, marked := range map[string]string{
		"plain":         head + "  bob:\n    «password: two wo#rds" + to + " # old\n    databases: [shop]\n" + tail,
		"quoted":        head + "  bob:\n    databases: [shop]\n    «password: 'it''s # here'" + to + "\n" + tail,
		"a variable":    head + "  bob: {«password: ${BOB_PASSWORD}" + to + ", databases: [shop]}\n" + tail,
		"a hash":        head + "  bob:\n    # password: was here\n    «password_hash: " + credential.New("old").Encode() + to + "\n    databases: [shop]\n" + tail,
		"a block":       head + "  bob:\n    «password: >\n      two\n      lines" + to + "\n    databases: [shop]\n" + tail,
		"after escapes": head + "  bob: {principal: \"caf\\u00e9\\t\\\\u é\",  «password: x" + to + ", databases: [shop]}\n" + tail,
		"CR":            strings.ReplaceAll(head+"  bob:\n    «password: x"+to+"\n    databases: [shop]\n"+tail, "\n", "\r"),
		"none till now": head + "  bob:\n    «|password_hash: \"HASH\"\n    »databases: [shop]\n" + tail,
		"JSON":          "{" + jsonDatabases + `, "agents": {"bob": {«"password": "a\"b"|"password_hash": "HASH"», "databases": ["shop"]}}}`,
	} {
		t.Run(name, func(t *testing.T) { check(t, SetPassword, marked) })
	}
}

func TestRemoveChangesNothingElse(t *testing.T) {
	const (
		bob = "  bob: # going\n    password: ${BOB_PASSWORD}\n    # inside\n    tables:\n      deny:\n        - a\n    databases: [shop] # too\n"
		cy  = "  cy:\n    databases: [shop]\n    rows: {orders: id = 1}\n"
	)
	usual := databases + "agents:\n  # Before.\n«" + bob + "|»\n  # After.\n" + cy
	for name, marked := range map[string]string{
		"first":            usual,
		"CRLF and a BOM":   "\uFEFF" + strings.ReplaceAll(usual, "\n", "\r\n"),
		"last":             "agents:\n" + cy + "«" + bob + "|»" + databases,
		"the only one":     databases + "agents:\n«" + bob + "|»",
		"no final newline": databases + "agents:\n" + cy + "«  bob: {databases: shop}|»",
		"an alias":         databases + "agents:\n  cy: &cy {databases: shop}\n«  bob: *cy\n|»",
		"alone in braces":  databases + "agents: {«bob: {databases: [shop]}|»}\n",
		"JSON, first":      "{" + jsonDatabases + `, "agents": {«"bob": {"databases": ["shop"]},|» "cy": {"databases": ["shop"]}}}`,
		"JSON, last":       "{" + jsonDatabases + `, "agents": {"cy": {"databases": ["shop"]}«, "bob": {"databases": ["shop"]}|»}}`,
	} {
		t.Run(name, func(t *testing.T) { check(t, remove, marked) })
	}
}

func remove(text []byte, path string, agent Agent) (*Change, error) {
	return Remove(text, path, agent.Name)
}

func TestValuesStayText(t *testing.T) {
	for _, text := range []string{"null", "0123", "a: b", `a "b" \ #c`, "${HOME}", "équipe <données>", "*"} {
		change, err := Add([]byte(databases), "selectgate.yaml", Agent{Name: "bob", PasswordHash: hash, Principal: text, Deny: []string{`public."my table"`}})
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		if got := change.After.Agents["bob"]; got.Principal != text || got.Policy.DenyTables[0].String() != `public."my table"` {
			t.Errorf("%q became %+v", text, got)
		}
	}
}

func TestWhatCannotBeDoneIsExplained(t *testing.T) {
	const shared = databases + "agents:\n  bob: &base\n    password: shared\n    databases: [shop]\n  cy: *base\n"
	for name, c := range map[string]struct {
		edit  func([]byte, string, Agent) (*Change, error)
		text  string
		agent Agent
		want  string
	}{
		"it exists":         {Add, shared, Agent{Name: "bob"}, "--rotate"},
		"it does not exist": {SetPassword, shared, Agent{Name: "al"}, "no agent"},
		"a shared password": {SetPassword, shared, Agent{Name: "bob"}, "nothing was changed"},
		"others draw on it": {remove, shared, Agent{Name: "bob"}, "nothing was changed"},
		"which database":    {Add, databases + "  crm: {dsn: 'mysql://reader@localhost/crm'}\n", Agent{Name: "bob"}, "crm, shop"},
		"no such database":  {Add, databases, Agent{Name: "bob", Databases: []string{"crm"}}, "not a key under databases"},
		"a bad pattern":     {Add, databases, Agent{Name: "bob", Allow: []string{"a.b.c"}}, "more than two parts"},
		"a bad name":        {Add, databases, Agent{Name: "a\nb"}, "nothing was changed"},
		"a bad file":        {Add, databases + "limitz: {}\n", Agent{Name: "bob"}, "selectgate.yaml:3"},
	} {
		c.agent.PasswordHash = hash
		_, err := c.edit([]byte(c.text), "selectgate.yaml", c.agent)
		if _, ok := errors.AsType[Error](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
