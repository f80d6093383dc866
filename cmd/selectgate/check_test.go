package main

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func checkInput(dialect, input string) string {
	var out strings.Builder
	cmd := checkCommand()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetArgs([]string{"--dialect", dialect})
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	if err := cmd.Execute(); err != nil {
		fmt.Fprint(&out, err)
	}
	return out.String()
}

func TestCheckReadsUTF16(t *testing.T) {
	for _, sql := range []string{
		"SELECT 'é😀'\r\nFROM orders;\r\n", "DELETE FROM orders",
		"SELECT 1" + strings.Repeat(" ", 1<<20-8), "SELECT 1" + strings.Repeat(" ", 1<<20) + "; DELETE FROM orders", strings.Repeat("😀", 1<<20),
	} {
		want := checkInput("postgres", sql)
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			saved, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(sql)
			if got := checkInput("postgres", saved); got != want {
				t.Errorf("%.40q gives %q, and in UTF-8 %q", sql, got, want)
			}
		}
	}
	if got := checkInput("postgres", "\xff\xfeS\x00E"); !strings.Contains(got, "damaged UTF-16") {
		t.Errorf("half a character gives %q", got)
	}
}

func TestCheckNamesAnOddSpace(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT\u00a01": "refused: parse: character 7 is a no-break space (U+00A0)",
		"SELECT 'é\u00a0' /*\u00a0*/ FROM\u00a0t\u00a0WHERE 1=1": "character 23 is a no-break space",
		"SELECT 1,\u2003count(*) FROM t":                         "character 10 is an unusual space (U+2003)",
		"\u200bSELECT 1":                                         "character 1 is invisible (U+200B)",
		"SELECT * FROM orders\u00a0":                             "selectgate: character 21 is a no-break space",
		"SELECT 'a\u00a0b' -- c\u00a0d":                          "",
		"SELEC 'a\u00a0b'":                                       "",
		"DELETE FROM t WHERE a = '\u00a0'":                       "",
	} {
		for _, dialect := range []string{"postgres", "mysql"} {
			if got := checkInput(dialect, sql); !strings.Contains(got, want) || strings.Contains(got, "U+") != (want != "") {
				t.Errorf("%s: %q gives %q, want %q", dialect, sql, got, want)
			}
		}
	}
}
