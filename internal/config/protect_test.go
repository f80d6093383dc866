package config_test

import (
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
)

func TestMistakesInColumnsAndRows(t *testing.T) {
	for rest, want := range map[string]string{
		"columns: {deny: [email]}":                                  "needs two or three parts",
		"columns: {deny: [a.b.c.d]}":                                "needs two or three parts",
		"columns: {deny: t.a t.b}":                                  "is not one column",
		"columns: {deny: t.%name}":                                  "the only wildcard is *",
		"columns: {mask: [t.a]}":                                    "key: value",
		"columns: {mask: {t.a: hash}}":                              `"hash" is not a mask`,
		"columns: {mask: {t.a: }}":                                  "names no mask",
		"columns: {mask: {t.a: {}}}":                                "names no mask",
		"columns: {mask: {t.a: {sql: ''}}}":                         "has no value",
		"columns: {mask: {t.a: redact, public.T.a: email}}":         "masks the same columns",
		"columns: {mask: {'*.*.a': redact, 'public.*.a': nullify}}": "masks the same columns",
		"rows: {t: }":                                               "has no value",
		"rows: {t: []}":                                             "has no condition",
		"rows: {a.b.c: x}":                                          "more than two parts",
		"catalog: hidden":                                           "write open or scoped",
	} {
		if _, err := config.Parse([]byte(agent(rest)), "c.yaml"); err == nil || !strings.Contains(err.Error(), "c.yaml:5: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", rest, err, want)
		}
	}
}
