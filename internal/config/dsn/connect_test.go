package dsn_test

import (
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
)

func TestTLSModesVerifyWhatTheyPromise(t *testing.T) {
	server := dbtest.Start(t, testdb.Postgres15, testdb.Options{})
	own, other := server.CAFile(), dbtest.Start(t, testdb.Postgres15, testdb.Options{}).CAFile()
	// The certificate is for 127.0.0.1, so "localhost" is the wrong name.
	for _, test := range []struct {
		name, host, mode, ca string
		connects             bool
	}{
		{"require takes anyone", "localhost", "require", "", true},
		{"verify-ca ignores the name", "localhost", "verify-ca", own, true},
		{"verify-ca refuses another authority", "127.0.0.1", "verify-ca", other, false},
		{"verify-full takes the right server", "127.0.0.1", "verify-full", own, true},
		{"verify-full refuses another name", "localhost", "verify-full", own, false},
		{"verify-full refuses a self-signed certificate", "127.0.0.1", "verify-full", "", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			config, err := pgconn.ParseConfig(server.DSN("postgres"))
			if err != nil {
				t.Fatal(err)
			}
			target := dsn.Target{Host: test.host, TLS: dsn.TLS{Mode: test.mode, CAFile: test.ca}}
			if config.TLSConfig, err = target.TLSConfig(); err != nil {
				t.Fatal(err)
			}
			conn, err := pgconn.ConnectConfig(t.Context(), config)
			if err == nil {
				defer conn.Close(t.Context())
			}
			if (err == nil) != test.connects {
				t.Errorf("connecting gave %v", err)
			}
		})
	}
}
