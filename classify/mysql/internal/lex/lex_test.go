package lex

import (
	"slices"
	"strings"
	"testing"
)

var scans = []struct {
	text string
	mode Mode
	want string // each token's kind as a letter, then its text; or the fault
}{
	{text: `a.1e1 1e1a 1a 1.a 0x1g 0x1 b'1'`, want: `n:a o:. n:1e1 #:1e1 w:a n:1a #:1. w:a n:0x1g #:0x1 #:b'1'`},
	{text: "5--1 --\x01'\n- # x\r'\n?", want: "#:5 o:- o:- #:1 o:- ?:?"},
	{text: `/*/ ' /* */ a /*T! b */`, want: `w:a`},
	{text: `select /*+ a */ /* b */ /*+ c */ d /*+ e */`, want: `w:select h:/*+ a */ h:/*+ c */ w:d`},
	{text: `'a\'' "b\"" 'c''d'`, want: `s:'a\'' s:"b\"" s:'c''d'`},
	{text: `'a\' "b\"`, mode: Mode{NoBackslashEscapes: true}, want: `s:'a\' s:"b\"`},
	{text: `"a\" @"b\"`, mode: Mode{ANSIQuotes: true}, want: `q:"a\" v:@"b\"`},
	{text: `@a.b @@a.b <=>->>`, want: `v:@a.b o:@@ n:a o:. n:b o:<=> o:->>`},
	{text: "a\xa0\xe9", mode: Mode{Encoding: Latin1}, want: "w:a w:\xe9"},
	{text: "'\xe9'", want: "s:'\xe9'"},
	{text: "\xe9", want: "malformed"},
	{text: "é", mode: Mode{Encoding: ASCII}, want: "malformed"},
	{text: "--é", want: "malformed"},
	{text: "'\x00' '\\\x00'", want: "s:'\x00' s:'\\\x00'"},
	{text: "_binary '\\\x00'", want: "w:_binary s:'\\\x00'"},
	{text: "\"\x00\"", want: "malformed"},
	{text: "N'\x00'", want: "malformed"},
	{text: "\"\x00\" N'\x00'", mode: Mode{NoBackslashEscapes: true}, want: "s:\"\x00\" s:N'\x00'"},
	{text: "'a'\x00", want: "malformed"},
	{text: "'a' /*\x00*/", want: "malformed"},
	{text: "@'\x00'", want: "malformed"},
	{text: "\"\x00\"", mode: Mode{ANSIQuotes: true}, want: "malformed"},
	{text: "'\x00'", mode: Mode{NoBackslashEscapes: true}, want: "s:'\x00'"},
	{text: "'a' #\x00", mode: Mode{NoBackslashEscapes: true}, want: "malformed"},
	{text: "`\x00`", mode: Mode{NoBackslashEscapes: true}, want: "malformed"},
	{text: `'a\`, want: "malformed"},
	{text: `1.e(`, want: "malformed"},
	{text: `x'\'`, want: "malformed"},
	{text: "/*+ `*/` */", want: "malformed"},
	{text: `(;)`, want: "malformed"},
	{text: `(}`, want: "malformed"},
	{text: `/*M!1 a */`, want: "executable"},
	{text: strings.Repeat("(", MaxDepth+1), want: "too large"},
}

func TestScan(t *testing.T) {
	for _, test := range scans {
		tokens, err := Scan(test.text, test.mode)
		var got []string
		for _, token := range tokens {
			got = append(got, " wnqs#?voh"[token.Kind:token.Kind+1]+":"+test.text[token.Start:token.End])
		}
		if err != nil {
			got = []string{map[Fault]string{Malformed: "malformed", Executable: "executable", TooLarge: "too large"}[err.Fault]}
		}
		if got := strings.Join(got, " "); got != test.want {
			t.Errorf("%.40q: got %q, want %q", test.text, got, test.want)
		}
	}
}

func TestUnquote(t *testing.T) {
	for text, want := range map[string]string{`N'a''\'\n\%\q'`: "a''\n\\%q", "`n``\\`": "n`\\", "n": "n"} {
		tokens, _ := Scan(text, Mode{})
		if got := Unquote(text, tokens[0], Mode{}); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func FuzzScan(f *testing.F) {
	for i, test := range scans {
		f.Add(test.text, uint8(i))
	}
	f.Fuzz(func(t *testing.T, text string, state uint8) {
		mode := Mode{Encoding: Encoding(state % 3), ANSIQuotes: state&4 != 0, NoBackslashEscapes: state&8 != 0}
		tokens, err := Scan(text, mode)
		if err != nil {
			if err.Offset > len(text) {
				t.Fatalf("error beyond the text: %+v", err)
			}
			return
		}
		end := 0
		for i, token := range tokens {
			if token.Start < end || token.End <= token.Start {
				t.Fatalf("token %d is out of order: %+v", i, token)
			}
			if token.Key == "(" && tokens[i+int(token.Inner)+1].Key != ")" {
				t.Fatalf("token %d has no partner", i)
			}
			Unquote(text, token, mode)
			end = token.End
		}
		// Statements are sent cut off after their last token, which must not change them. Two minus
		// signs would become a comment, but no statement that ends in one parses.
		if strings.HasSuffix(text[:end], "--") {
			return
		}
		if cut, err := Scan(text[:end], mode); err != nil || !slices.Equal(cut, tokens) {
			t.Fatalf("cut at %d, the text scans as %v, %v", end, cut, err)
		}
	})
}
