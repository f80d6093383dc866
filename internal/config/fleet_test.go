package config

import (
	"fmt"
	"strings"
	"testing"
)

const oneDatabase = "databases: {shop: {dsn: 'postgres://reader@localhost/shop'}}\n"

func TestFleetURLs(t *testing.T) {
	t.Setenv("STORE_PASSWORD", "hunter2 /@#%")
	t.Setenv("STORE_URL", "rediss://me:hunter2%2F@store:1/2")
	t.Setenv("STORE", "store:7000")
	single, err := Parse([]byte(oneDatabase), "selectgate.yaml")
	if err != nil || single.Fleet != (Fleet{}) {
		t.Fatal(single, err)
	}
	for url, want := range map[string]Fleet{
		"redis://store":                          {Address: "store:6379"},
		"redis://[::1]:7000/":                    {Address: "[::1]:7000"},
		"redis://:hunter2@x@store/3":             {Address: "store:6379", Password: "hunter2@x", Database: 3},
		"rediss://me:${STORE_PASSWORD}@${STORE}": {Address: "store:7000", User: "me", Password: "hunter2 /@#%", TLS: true},
		"${STORE_URL}":                           {Address: "store:1", User: "me", Password: "hunter2/", TLS: true, Database: 2},
	} {
		cfg, err := Parse([]byte(oneDatabase+"fleet: {url: '"+url+"'}"), "selectgate.yaml")
		if err != nil || cfg.Fleet != want {
			t.Errorf("%s: got %+v, %v", url, cfg, err)
		} else if printed := fmt.Sprintf("%v %+v %#v", cfg, cfg, cfg); cfg.Hash != single.Hash || strings.Contains(printed, "hunter2") {
			t.Errorf("%s is in the policy's hash, or its password in %s", url, printed)
		}
	}
}

func TestBadFleetsAndProxies(t *testing.T) {
	for text, want := range map[string]string{
		"fleet: {}":                                          "has no url",
		"fleet:":                                             "has no url",
		"fleet: redis://:hunter2@store":                      "expected lines of",
		"fleet: {url: 'hunter2@store:6379'}":                 "write redis://",
		"fleet: {url: 'http://:hunter2@store'}":              "write redis://",
		"fleet: {url: 'redis://:hunter2/x@store'}":           "write redis://",
		"fleet: {url: 'redis://:hunter2#x@store'}":           "write redis://",
		"fleet: {url: 'redis://store:99999'}":                "write redis://",
		"fleet: {url: 'redis://store?password=hunter2'}":     "write redis://",
		"fleet: {url: 'redis://hunter2@store'}":              "has a user and no password",
		"fleet: {url: 'redis://store', ca_file: store.pem}":  "only to a url that starts with rediss://",
		"listen: {trusted_proxies: [balancer.internal]}":     "is not an IP address",
		"listen: {trusted_proxies: [0.0.0.0/0]}":             "every client",
		"listen: {trusted_proxies: [10.0.0.5, 10.0.0.5/24]}": "write 10.0.0.5 or 10.0.0.0/24",
	} {
		_, err := Parse([]byte(oneDatabase+text), "selectgate.yaml")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", text, err, want)
		}
	}
}
