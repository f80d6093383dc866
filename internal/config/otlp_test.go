package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestOTLPIsInNoHashAndPrintsNoHeader(t *testing.T) {
	t.Setenv("TOKEN", "hunter2")
	plain, err := Parse([]byte(oneDatabase), "selectgate.yaml")
	if err != nil || plain.OTLP.Endpoint != "" {
		t.Fatal(plain, err)
	}
	for endpoint, want := range map[string]string{
		"http://collector:4318": "http://collector:4318/v1/logs", "https://[::1]/": "https://[::1]/v1/logs", "https://collector/own/path": "https://collector/own/path",
	} {
		cfg, err := Parse([]byte(oneDatabase+"audit: {otlp: {endpoint: '"+endpoint+"', headers: {authorization: 'Bearer ${TOKEN}'}}}"), "selectgate.yaml")
		if err != nil || cfg.OTLP.Endpoint != want || cfg.OTLP.Headers["Authorization"] != "Bearer hunter2" {
			t.Errorf("%s: got %+v, %v", endpoint, cfg, err)
		} else if printed := fmt.Sprintf("%v %+v %#v", cfg, cfg, cfg); cfg.Hash == plain.Hash || strings.Contains(cfg.Policy, "/own") || strings.Contains(printed, "hunter2") {
			t.Errorf("%s is not in the policy, or its path or header is in %s", endpoint, printed)
		}
	}
}

func TestBadOTLPNamesTheFixAndNoSecret(t *testing.T) {
	const headers = "{endpoint: 'http://collector', headers: "
	for text, want := range map[string]string{
		"":                                          "has no endpoint",
		"{headers: {A: hunter2}}":                   "has no endpoint",
		"{endpoint: 'collector:4318'}":              "write the URL",
		"{endpoint: 'grpc://collector'}":            "write the URL",
		"{endpoint: 'http://collector:99999'}":      "write the URL",
		"{endpoint: 'http://u:hunter2@collector'}":  "put a credential in",
		"{endpoint: 'http://collector?t=hunter2'}":  "put a credential in",
		headers + "'Authorization=hunter2'}":        "expected lines of",
		headers + "{Authorization Bearer hunter2}}": "Name: value",
		headers + "{A: b,hunter2}}":                 "Name: value",
		headers + `{A: "hunter2\nB: c"}}`:           "line break",
		headers + "{a: hunter2, A: hunter2}}":       "another case",
		headers + "{content-type: hunter2}}":        "set by the gateway",
	} {
		_, err := Parse([]byte(oneDatabase+"audit:\n  otlp: "+text), "selectgate.yaml")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no secret", text, err, want)
		}
	}
}
