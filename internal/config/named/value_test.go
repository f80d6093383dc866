package named

import (
	"slices"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
)

func TestAValueHasOnePlainSpelling(t *testing.T) {
	for kind, cases := range map[classify.ParameterType]map[string]string{
		classify.TypeInteger: {"007": "7", "+7": "7", "-0": "0", "7.0": "7", "1e+06": "1000000", "-9223372036854775808": "-9223372036854775808",
			"9223372036854775808": "", "7.5": "", "\x207": "", "7\n": "", "0x7": "", "1_0": "", "14/2": "", "": "", "７": ""},
		classify.TypeNumber:  {"1.50": "1.5", ".5": "0.5", "5.": "5", "1e-3": "0.001", "NaN": "", "1e99": "", "1e-99": "", "1e999999999": ""},
		classify.TypeBoolean: {"TRUE": "true", "f": "false", "1": "true", "2": "", "yes": ""},
		classify.TypeDate: {"2024-02-29": "2024-02-29", "2024-02-29 +01": "2024-02-29", "2024-02-29T00:00:00.000+00:00": "2024-02-29",
			"2023-02-29": "", "2024-02-29 10:00:00": "", "0000-01-01": "", "02/29/2024": "", "now": ""},
		classify.TypeTimestamp: {"2024-02-29": "2024-02-29 00:00:00", "2024-02-29T10:00:00.50Z": "2024-02-29 10:00:00.5",
			"2024-02-29 10:00:00+02": "", "2024-02-29 24:00:00": "", "2024-02-29 10:00:00.1234567": ""},
		classify.TypeString: {"é'": "é'", "a\x00": "", "\xff": ""},
	} {
		for text, want := range cases {
			if got, ok := Plain(kind, text); ok != (want != "") || ok && got != want {
				t.Errorf("%s %q: got %q, %t, want %q", kind, text, got, ok, want)
			}
		}
	}
}

func TestAListIsReadWholeOrNotAtAll(t *testing.T) {
	p := &classify.Parameter{Type: classify.TypeString, List: true}
	for text, want := range map[string][]string{
		`{}`: {}, `[]`: {}, `{a, b c ,"d,\"\\}",""}`: {"a", "b c", `d,"\}`, ""}, `["a", "\u00e9"]`: {"a", "é"}, `{"NULL"}`: {"NULL"},
		`{NULL}`: nil, `{a,}`: nil, `{a}{b}`: nil, `{{a}}`: nil, `{a\,b}`: nil, `{"a"b}`: nil, `{"a}`: nil, `a`: nil,
		`[null]`: nil, `[1]`: nil, `[["a"]]`: nil, `["a"] x`: nil, "{" + strings.Repeat("a,", MaxItems) + "a}": nil,
	} {
		if got, fault := Read(p, Argument{Form: Quoted, Text: text}); !slices.Equal(got, want) || (fault == "") != (want != nil) {
			t.Errorf("%.30s: got %.30q, %s", text, got, fault)
		}
	}
}
