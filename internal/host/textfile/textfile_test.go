package textfile

import "testing"

func TestDecode(t *testing.T) {
	for name, c := range map[string]struct{ data, want string }{
		"empty":                   {"", ""},
		"one byte":                {"a", "a"},
		"UTF-8":                   {"é\r\n\uFFFD", "é\r\n\uFFFD"},
		"UTF-8 with a mark":       {"\uFEFFé", "é"},
		"UTF-16LE":                {"\xFF\xFEa\x00\xE9\x00\x3D\xD8\x00\xDE", "aé😀"},
		"UTF-16BE":                {"\xFE\xFF\x00a\x00\xE9", "aé"},
		"UTF-16LE without a mark": {"a\x00\xE9\x00", "aé"},
		"UTF-16BE without a mark": {"\x00a\x00\xE9", "aé"},
		"Latin-1 is not guessed":  {"caf\xE9", "caf\xE9"},
	} {
		if got, err := Decode([]byte(c.data)); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for _, damaged := range []string{"\xFF\xFEa\x00b", "\xFF\xFE\x3D\xD8a\x00", "\x00"} {
		if got, err := Decode([]byte(damaged)); err == nil {
			t.Errorf("%q became %q", damaged, got)
		}
	}
}
