package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

func parsed(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := Parse([]byte(text), "selectgate.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestPolicyHoldsNoSecretAndNoVariablesValue(t *testing.T) {
	for name, value := range map[string]string{
		"DSN": "postgres://hunter2:hunter2@hunter2.example/hunter2", "WORD": "hunter2", "ROWS": "424242", "URL": "https://hunter2.example", "AGE": "4242d",
	} {
		t.Setenv(name, value)
	}
	cfg := parsed(t, `
audit: {retention: '${AGE}', otlp: {endpoint: '${URL}', headers: {X-Hunter2: hunter2}}}
fleet: {url: 'redis://:hunter2@hunter2.example'}
limits: {max_rows: '${ROWS}'}
databases:
  whole: {dsn: '${DSN}'}
  parts: {dsn: 'postgres://hunter2:${WORD}@db.example:6432/${WORD}?application_name=hunter2'}
  plain: {dsn: 'mysql://hunter2:hunter2@crm.example/crm'}
  asked: {dsn: 'mysql://reader@crm.example/crm', password_command: [/bin/hunter2, hunter2]}
agents:
  wren: {password: hunter2, principal: 'team ${WORD}', databases: [whole, parts], tables: {deny: [public.pay, 'public.${WORD}']}}
  lark: {databases: [plain], limits: {max_rows: 7}}
`)
	if lower := strings.ToLower(cfg.Policy); strings.Contains(lower, "hunter2") || strings.Contains(lower, "4242") {
		t.Errorf("a secret is in %s", cfg.Policy)
	}
	for _, want := range []string{
		`"retention":"${AGE}"`, `"endpoint":"${URL}"`, `"max_rows":"${ROWS}"`, `"max_rows":7`, `"principal":"team ${WORD}"`, `"statement_timeout":"30s"`,
		`"deny":["public.pay","public.${WORD}"]`, `{"dialect":"postgres","servers":["db.example:6432"]`, `"database":"crm","dialect":"mysql","servers":["crm.example:3306"]`,
	} {
		if !strings.Contains(cfg.Policy, want) {
			t.Errorf("%s is not in %s", want, cfg.Policy)
		}
	}
}

func TestHashIsOfThePolicyAndNotOfItsSpelling(t *testing.T) {
	const file = `{databases: {shop: {dsn: 'postgres://u:${PASSWORD}@localhost/shop'}}, agents: {wren: {databases: [shop], %s}}}`
	hash := func(password, table, keys string) string {
		t.Setenv("PASSWORD", password)
		t.Setenv("TABLE", table)
		return parsed(t, fmt.Sprintf(file, keys)).Hash
	}
	if hash("one", "t", "tables: {deny: [a, b]}") != hash("two", "t", "limits: {statement_timeout: 0.5m, max_bytes: 32MiB}, tables: {deny: [b, a, b]}") {
		t.Error("a password, an order or a default that is written out changes the hash")
	}
	if hash("one", "a", "tables: {deny: ['${TABLE}']}") == hash("one", "b", "tables: {deny: ['${TABLE}']}") {
		t.Error("the hash does not follow a table that a variable names")
	}
}

// A field that is added to one of these types must be put on the allow-list, or be named here.
func TestEveryFieldOfAPolicyIsRecorded(t *testing.T) {
	leftOut := map[string]bool{
		"Policy.Token": true, "Policy.NullTokens": true, "Policy.TokenTables": true, "Policy.Probe": true, // of a login, not of the file
		"Policy.MaxSessionMemory": true,                                                      // a copy of the limit
		"Target.Password":         true, "Target.PasswordCommand": true, "Target.File": true, // credentials, and the ways to them
		"Target.ConnectTimeout": true, "Target.history": true, "Target.pinned": true,
	}
	pattern, _ := classify.ParsePattern("t")
	column, _ := classify.ParseColumnPattern("t.c")
	samples := []any{
		true, int64(7), 7, 7.0, "x", []string{"x"}, map[string]string{"x": "x"}, []classify.Pattern{pattern}, dsn.TLS{Mode: "x"}, &Limits{}, []dsn.Server{{}},
		[]*classify.Query{{Name: "x"}}, []classify.DeniedColumn{{Pattern: column}}, []classify.Mask{{Pattern: column, Kind: "x"}}, []classify.Filter{{Pattern: pattern, SQL: "x"}},
	}
	agent, target, cfg := &Agent{Policy: &classify.Policy{}}, &dsn.Target{}, &Config{}
	hash := func() string {
		cfg.Agents, cfg.Databases = map[string]*Agent{"wren": agent}, map[string]dsn.Target{"shop": *target}
		cfg.describe(node{}, &variables{})
		return cfg.Hash
	}
	for _, whole := range []any{agent.Policy, &agent.Limits, &cfg.Audit, target} {
		for field, value := range reflect.ValueOf(whole).Elem().Fields() {
			before, name := hash(), reflect.TypeOf(whole).Elem().Name()+"."+field.Name
			for _, sample := range samples {
				if sample := reflect.ValueOf(sample); value.CanSet() && sample.Kind() == value.Kind() && sample.CanConvert(field.Type) {
					value.Set(sample.Convert(field.Type))
				}
			}
			if same := hash() == before; same != leftOut[name] {
				t.Errorf("%s: the hash is the same: %t; see describe in policy.go", name, same)
			}
		}
	}
}

func TestAProblemDoesNotRepeatAVariablesValue(t *testing.T) {
	t.Setenv("SECRET", `Hunter"2`)
	for _, keys := range []string{"limits: {max_rows: '${SECRET}'}", "tables: {deny: ['${SECRET}']}", "settings: {allow: ['${SECRET}']}"} {
		_, err := Parse([]byte(oneDatabase+"agents: {wren: {databases: [shop], "+keys+"}}"), "selectgate.yaml")
		if err == nil || strings.Contains(strings.ToLower(err.Error()), "hunter") || !strings.Contains(err.Error(), "${SECRET}") {
			t.Errorf("%s: got %v", keys, err)
		}
	}
}
