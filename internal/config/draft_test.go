package config

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func inForce(t *testing.T) *Config {
	t.Setenv("TENANT", "7")
	path := filepath.Join(t.TempDir(), "selectgate.yaml")
	err := os.WriteFile(path, []byte(`
limits: {max_rows: 70}
databases: {shop: {dsn: "postgres://reader@localhost/shop"}}
agents:
  wren: {password: hunter2, databases: shop, tables: &scope {deny: [secrets]}, rows: {orders: "id = ${TENANT}"}}
  lark: {databases: [shop], tables: *scope}
`), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestADraftGivesOnlyPolicy(t *testing.T) {
	agents, err := inForce(t).ParseDraft([]byte(`
state_dir: ${UNSET}
tls: {cert_file: /nowhere}
fleet: {url: "${UNSET}"}
databases:
  shop: {dsn_file: /nowhere, password_command: [/bin/false]}
  new: {dsn: "${UNSET}"}
agents:
  wren: {password: "${UNSET}", databases: [shop, new], tables: {allow: [orders]}}
`), "draft.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if wren := agents["wren"]; len(agents) != 1 || len(wren.Policy.AllowTables) != 1 || wren.Limits != DefaultLimits() {
		t.Errorf("%d agents, and %+v", len(agents), wren)
	}
}

func TestAFragmentLeavesTheRestAsItIs(t *testing.T) {
	cfg := inForce(t)
	agents, err := cfg.ParseDraft([]byte(`agents: {lark: {databases: [shop], rows: {items: "id > ${TENANT}"}}}`), "draft.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if wren, lark := agents["wren"].Policy, agents["lark"]; wren.Filters[0].SQL != "id = 7" || lark.Policy.Filters[0].SQL != "id > 7" ||
		len(lark.Policy.DenyTables) > 0 || lark.Limits.MaxRows != 70 {
		t.Errorf("%+v and %+v", wren, lark)
	}
	if agents, err = cfg.ParseDraft([]byte("limits: {max_rows: 5}"), "draft.yaml"); err != nil || len(agents) != 2 || agents["wren"].Limits.MaxRows != 5 {
		t.Errorf("with only limits: %v, %v", agents, err)
	}
	for text, want := range map[string]string{
		"":                                  "draft.yaml:1: the draft is empty",
		"agents: wren":                      "draft.yaml:1: agents: expected lines",
		"\nagent: {}":                       "draft.yaml:2: unknown key \"agent\"",
		"columns: {deny: [a.b]}":            "unknown key \"columns\"",
		"agents: {wren: {databases: [no]}}": "not a key under databases",
	} {
		if _, err := cfg.ParseDraft([]byte(text), "draft.yaml"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %s", text, err, want)
		}
	}
}

func TestWrittenHasNoPasswordAndFillsNoVariable(t *testing.T) {
	keys, err := inForce(t).Written("wren")
	text, _ := json.Marshal(keys)
	if want := `{"databases":"shop","rows":{"orders":"id = ${TENANT}"},"tables":{"deny":["secrets"]}}`; err != nil || string(text) != want {
		t.Errorf("%s, %v", text, err)
	}
}
