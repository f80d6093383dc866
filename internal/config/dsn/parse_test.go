package dsn_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

func describe(t dsn.Target) string {
	_, address := t.Address()
	text := fmt.Sprintf("%s %s %s|%s|%s %s", t.Dialect, address, t.User, string(t.Password), t.Database, t.TLS.Mode)
	if t.Others != nil || t.SessionAttrs+t.ChannelBinding != "" || t.ConnectTimeout != 0 {
		text += fmt.Sprintf(" %v %s|%s|%v", t.Others, t.SessionAttrs, t.ChannelBinding, t.ConnectTimeout)
	}
	if t.Params != nil {
		text += fmt.Sprint(" ", t.Params)
	}
	return text
}

func TestEveryFormIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://u:p@db/shop":                                        "postgres db:5432 u|p|shop verify-full",
		" POSTGRESQL://u:p@localhost:5433/shop\r\n":                     "postgres localhost:5433 u|p|shop prefer",
		"postgresql+psycopg2://u@[::1]:1/shop?sslmode=allow":            "postgres [::1]:1 u||shop prefer",
		"postgres://u@[2001:db8::1]":                                    "postgres [2001:db8::1]:5432 u||u verify-full",
		"postgres://u@localhost.example/shop":                           "postgres localhost.example:5432 u||shop verify-full",
		"postgres://u:p%40%2F+@db/caf%C3%A9":                            "postgres db:5432 u|p@/+|café verify-full",
		"postgres://u:p@s/s?#:100%@db/shop?sslmode=disable":             "postgres db:5432 u|p@s/s?#:100%|shop disable",
		"postgres://u:12/a?b=c@db/shop":                                 "postgres db:5432 u|12/a?b=c|shop verify-full",
		"postgres://me@corp:p@db/shop?application_name=a@b":             "postgres db:5432 me@corp|p|shop verify-full map[application_name:a@b]",
		"postgres://u@/shop?host=/run/postgresql&sslmode=require":       "postgres /run/postgresql/.s.PGSQL.5432 u||shop disable",
		"postgres://u@%2Ftmp:5/shop":                                    "postgres /tmp/.s.PGSQL.5 u||shop disable",
		"postgres://u@db/shop?sslmode=require&sslrootcert=ca.pem":       "postgres db:5432 u||shop verify-ca",
		"postgres://u@db/shop?sslmode=require&sslrootcert=system":       "postgres db:5432 u||shop verify-full",
		"postgres://u@localhost/shop?sslrootcert=ca.pem":                "postgres localhost:5432 u||shop verify-full",
		"jdbc:postgresql://db/shop?user=u&password=p@x&currentSchema=s": "postgres db:5432 u|p@x|shop verify-full map[search_path:s]",
		`host=db port = 1 user=u password='a \'b\\' dbname=shop`:        `postgres db:1 u|a 'b\|shop verify-full`,
		"password=a://b@c/d host=db user=u options='-c a=b'":            "postgres db:5432 u|a://b@c/d|u verify-full map[options:-c a=b]",
		"mysql://u:p@db/crm":                                            "mysql db:3306 u|p|crm verify-full",
		"mariadb://u:p@127.0.0.1/crm?tls=true&charset=utf8mb4":          "mysql 127.0.0.1:3306 u|p|crm verify-full",
		"mysql://u:p@db/crm?ssl-mode=REQUIRED":                          "mysql db:3306 u|p|crm require",
		"jdbc:mysql://db/crm?user=u&sslMode=VERIFY_IDENTITY":            "mysql db:3306 u||crm verify-full",
		"jdbc:mariadb://db/crm?user=u&useSSL=false":                     "mysql db:3306 u||crm disable",
		"mysql://u@localhost/crm?socket=/run/m.sock":                    "mysql /run/m.sock u||crm disable",
		"u:p@/:%41(@tcp(db:1)/crm?tls=skip-verify&parseTime=true":       "mysql db:1 u|p@/:%41(|crm require",
		"u@unix(/run/m.sock)/crm":                                       "mysql /run/m.sock u||crm disable",
		"u:p@/crm":                                                      "mysql 127.0.0.1:3306 u|p|crm prefer",

		"postgres://u@a,[::1]:2,c:3/x?target_session_attrs=prefer-standby": "postgres a:5432 u||x verify-full [[::1]:2 c:3] prefer-standby||0s",
		"postgres://u@localhost,b/x?port=7&channel_binding=require":        "postgres localhost:7 u||x verify-full [b:7] |require|0s",
		"host='/run, localhost' port=1, user=u connect_timeout=3":          "postgres /run/.s.PGSQL.1 u||u prefer [localhost:5432] ||3s",
		"postgres://u@a/x?target_session_attrs=any&connect_timeout=-1":     "postgres a:5432 u||x verify-full",
		"jdbc:postgresql://a/x?user=u&connectTimeout=2":                    "postgres a:5432 u||x verify-full [] ||2s",
		"jdbc:mysql://a,b:2/x?user=u&connectTimeout=1500":                  "mysql a:3306 u||x verify-full [b:2] ||1.5s",
		"mysql://u@a/x?connect_timeout=2":                                  "mysql a:3306 u||x verify-full [] ||2s",
		"u@tcp(a:1,b:2)/x?timeout=250ms":                                   "mysql a:1 u||x verify-full [b:2] ||250ms",
	} {
		target, err := dsn.Parse(text)
		if got := describe(target); err != nil || got != want {
			t.Errorf("%q:\n got %s, %v\nwant %s", text, got, err, want)
		}
		if again, err := dsn.Parse(target.URL()); err != nil || !reflect.DeepEqual(again, target) {
			t.Errorf("%q as a URL became %s, %v", text, describe(again), err)
		}
	}
}

func TestBadDSNNamesTheCauseButNotThePassword(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "not a DSN",
		"hunter2":                              "not a DSN",
		"oracle://u:hunter2@db/x":              "scheme",
		"postgres://u:hunter2":                 "port",
		"postgres://u:hunter2@db:99999/x":      "port",
		"postgres://u:hunter2@a,,b/x":          "empty one",
		"postgres://u:hunter2@a:1,b:c/x":       "port",
		"host=a,b,c port=1,2 user=u":           "3 hosts and 2 ports",
		"mysql://u@/x?host=a,/run/m.sock":      "one name",
		"mysql://u@a/x?connect_timeout=soon":   "not a time",
		"postgres://u:hunter2@/x":              "no host",
		"postgres://db/x":                      "no user",
		"mysql://u:hunter2@db":                 "no database",
		"postgres://u:hunter2%00@db/x":         "NUL",
		"postgres://u:hunter2@db/x?sslcrl=f":   `"sslcrl"`,
		"postgres://u:hunter2@db/x?sslmod=off": `"sslmod"`,
		"postgres://u@db/x?sslmode=verify":     "not a TLS mode",
		"postgres://u@db/x?sslmode=":           "not a TLS mode",
		"postgres://u@db/x?sslmode=verify-ca":  "sslrootcert",
		"postgres://u@db/x?sslcert=c":          "sslkey",
		"postgres://u@db/x?host=other":         "twice",
		"mysql://u@db/x?tls=true&useSSL=false": "twice",
		"mysql://u@db/x?allowAllFiles=true":    "allowAllFiles",
		"host=db user=u password=a hunter2":    "single quotes",
		"host=db user=u password=a hunter2=b":  "after the password",
		"host=db user=u password='hunter2":     "single quotes",

		"postgres://u:hunter2@db/x?channel_binding=require&sslmode=disable": "needs TLS",
		"postgres://u:hunter2@db/x?target_session_attrs=replica":            "prefer-standby",
		"postgres://u:hunter2@db/x?gssencmode=require":                      "gssencmode",
	} {
		_, err := dsn.Parse(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnyNameAndPasswordSurviveAURL(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := strings.Split("@|:|/|?|#|%|%41|&|=|+| |'|\\|\n|é|\xff|a|user=|[|]|$", "|")
	word := func() (text string) {
		for range 1 + random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	for i := range 3000 {
		want := dsn.Target{
			Dialect: classify.Postgres, Host: []string{"db", "::1", "/run/x y"}[i%3], Port: 7,
			User: word(), Password: dsn.Secret(word()), Database: word(),
			TLS: dsn.TLS{Mode: "disable"}, Params: map[string]string{"options": word()},
		}
		if got, err := dsn.Parse(want.URL()); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s:\n got %s, %v\nwant %s", want.URL(), describe(got), err, describe(want))
		}
	}
}

func TestClientURLOfEveryInterfaceIsLoopback(t *testing.T) {
	for _, address := range []string{":6306", "0.0.0.0:6306", "[::]:6306"} {
		if got := dsn.ClientURL(classify.MySQL, address, "a", "p@", "c/d"); got != "mysql://a:p%40@127.0.0.1:6306/c%2Fd" {
			t.Errorf("%s: got %s", address, got)
		}
	}
}
