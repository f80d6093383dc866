package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"go.uber.org/zap/zaptest/observer"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func newPair(t *testing.T, name string, expires time.Time) (certificate, key []byte) {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: expires}
	certificate, err = x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	check(t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}

func TestARenewedCertificateIsTakenUpAndABadOneIsNot(t *testing.T) {
	// The folder is reached by a link that is turned, as a Kubernetes secret's is.
	link := filepath.Join(t.TempDir(), "current")
	install := func(certificate, key []byte) {
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "tls.crt"), certificate, 0o600))
		check(t, os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
		check(t, os.Symlink(dir, link+".new"))
		check(t, os.Rename(link+".new", link))
	}
	nextYear := time.Now().AddDate(1, 0, 0)
	oldCertificate, oldKey := newPair(t, "old", time.Now().Add(time.Hour))
	newCertificate, newKey := newPair(t, "new", nextYear)
	expiredCertificate, expiredKey := newPair(t, "expired", time.Now().Add(-time.Hour))
	install(oldCertificate, oldKey)

	g, logs := monitored(t, testgate.Setup{
		Server: dbtest.Newest(t, classify.Postgres), Tail: fmt.Sprintf("tls: {cert_file: %s/tls.crt, key_file: %[1]s/tls.key}", link),
	})
	shown := func() string {
		conn, err := pgconn.Connect(t.Context(), g.URL()+"?sslmode=require")
		check(t, err)
		defer conn.Close(t.Context())
		return conn.Conn().(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	open := g.Conn(t)

	for _, bad := range []struct {
		certificate, key []byte
		warning          string
	}{
		{newCertificate, oldKey, "does not match"},
		{newCertificate[:100], newKey, "failed to find any PEM data"},
		{expiredCertificate, expiredKey, "is valid only from"},
	} {
		install(bad.certificate, bad.key)
		dbtest.Eventually(t, "a warning with "+bad.warning, func() bool {
			return logs.Filter(func(e observer.LoggedEntry) bool {
				return strings.Contains(fmt.Sprint(e.ContextMap()["error"]), bad.warning)
			}).Len() > 0
		})
		if got := shown(); got != "old" {
			t.Errorf("after %q, clients see the certificate %q", bad.warning, got)
		}
	}

	install(newCertificate, newKey)
	dbtest.Eventually(t, "the new certificate", func() bool { return shown() == "new" })
	if got := scrape(t, g)["certificate_expiry_timestamp_seconds"]; got != float64(nextYear.Unix()) {
		t.Errorf("the metrics give the expiry as %v, want %d", got, nextYear.Unix())
	}
	check(t, open.PingContext(t.Context()))
}
