package credential

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"
	"github.com/goccy/go-yaml"
	"github.com/xdg-go/scram"
)

// scramLogin runs a whole SCRAM exchange, with a client that sends the password as it is given.
func scramLogin(t *testing.T, hash Hash, password string) bool {
	t.Helper()
	client, err := scram.SHA256.NewClientUnprepped("wren", password, "")
	if err != nil {
		t.Fatal(err)
	}
	server, err := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return hash.SCRAM(), nil })
	if err != nil {
		t.Fatal(err)
	}
	asking, answering := client.NewConversation(), server.NewConversation()
	for message := ""; ; {
		if message, err = asking.Step(message); err != nil || asking.Done() {
			return asking.Valid() && answering.Valid()
		}
		if message, err = answering.Step(message); err != nil {
			return false
		}
	}
}

func TestOneHashServesEveryMethod(t *testing.T) {
	scramble := []byte("01234567890123456789")
	for name, c := range map[string]struct{ password, prepared string }{
		"generated":              {password: Generate()},
		"punctuation":            {password: `p@ss:/ "w'ord$#`},
		"long":                   {password: strings.Repeat("x", 1000)},
		"normalised by SASLprep": {"I\u00adX\u00a0\u2168", "IX IX"},
		"prohibited by SASLprep": {password: "bell\a\u2168"},
		"emoji":                  {password: "key🔑"},
		"not UTF-8":              {password: "caf\xe9"},
		"mapped to nothing":      {password: "\u00ad"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.prepared == "" {
				c.prepared = c.password
			}
			stored, err := Parse(New(c.password).Encode())
			if err != nil {
				t.Fatal(err)
			}
			for _, try := range []struct {
				name   string
				hash   Hash
				suffix string
				want   bool
			}{
				{"right password", stored, "", true},
				{"wrong password", stored, "x", false},
				{"decoy", Decoy(stored.Salt()), "", false},
				{"zero hash", Hash{}, "", false},
			} {
				password := c.password + try.suffix
				for method, got := range map[string]bool{
					"scram":  scramLogin(t, try.hash, c.prepared+try.suffix),
					"native": try.hash.CheckNative(scramble, mysql.CalcNativePassword(scramble, []byte(password))),
					"sha2":   try.hash.CheckSHA2(scramble, mysql.CalcCachingSha2Password(scramble, []byte(password))),
					"plain":  try.hash.CheckPassword(password),
				} {
					if got != try.want {
						t.Errorf("%s by %s: accepted = %v", try.name, method, got)
					}
				}
			}
		})
	}
}

func TestResponsesOfTheWrongLengthOrScrambleFail(t *testing.T) {
	hash, scramble := New("secret"), []byte("01234567890123456789")
	for name, c := range map[string]struct {
		check func(scramble, response []byte) bool
		right []byte
	}{
		"native": {hash.CheckNative, mysql.CalcNativePassword(scramble, []byte("secret"))},
		"sha2":   {hash.CheckSHA2, mysql.CalcCachingSha2Password(scramble, []byte("secret"))},
	} {
		for _, response := range [][]byte{nil, c.right[:len(c.right)-1], append(c.right, 0)} {
			if c.check(scramble, response) {
				t.Errorf("%s accepted a response of %d bytes", name, len(response))
			}
		}
		if c.check([]byte("98765432109876543210"), c.right) {
			t.Errorf("%s accepted a replayed response", name)
		}
	}
}

func TestParseNoticesEverySlipAndDoesNotEchoIt(t *testing.T) {
	encoded := New("secret").Encode()
	bad := []string{"hunter2", "sg2_" + encoded[4:], encoded + "0"}
	for i := range encoded {
		bad = append(bad, encoded[:i], encoded[:i]+string(encoded[i]^1)+encoded[i+1:])
	}
	for _, text := range bad {
		if _, err := Parse(text); err == nil || len(text) > len(prefix) && strings.Contains(err.Error(), text) {
			t.Errorf("Parse(%q): %v", text, err)
		}
	}
}

func TestPasswordsAndHashesNeedNoQuoting(t *testing.T) {
	password := Generate()
	if url.QueryEscape(password) != password || password == Generate() {
		t.Errorf("generated %q", password)
	}
	for _, text := range []string{password, New(password).Encode()} {
		var read map[string]any
		if err := yaml.Unmarshal([]byte("{key: "+text+"}"), &read); err != nil || read["key"] != text {
			t.Errorf("YAML read %q as %v, %v", text, read, err)
		}
	}
}

func TestPrintingShowsNothing(t *testing.T) {
	hash := New("secret")
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x", "%d"} {
		if got := fmt.Sprintf(verb, hash); got != "[hidden]" {
			t.Errorf("%s printed %s", verb, got)
		}
		// The verifiers have 132 bytes, so no spelling of them is this short.
		if got := fmt.Sprintf(verb, struct{ hidden Hash }{hash}); len(got) > 120 {
			t.Errorf("%s printed an unexported field as %s", verb, got)
		}
	}
}
