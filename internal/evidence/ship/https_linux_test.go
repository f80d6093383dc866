package ship_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// selfSigned gives the same certificate each time, since a process reads its authorities only once.
func selfSigned(t *testing.T, name, address string, lastYear int) tls.Certificate {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.ParseIP(address)},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(lastYear, 1, 1, 0, 0, 0, 0, time.UTC),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestOverHTTPSOnlyAReceiverWithAGoodCertificateGetsAnything(t *testing.T) {
	good, misnamed, expired := selfSigned(t, "good", "127.0.0.1", 9000), selfSigned(t, "misnamed", "127.0.0.2", 9000), selfSigned(t, "expired", "127.0.0.1", 2000)
	var trusted []byte
	for _, certificate := range []tls.Certificate{good, misnamed, expired} {
		trusted = append(trusted, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})...)
	}
	path := filepath.Join(t.TempDir(), "authorities.pem")
	check(t, os.WriteFile(path, trusted, 0o600))
	t.Setenv("SSL_CERT_FILE", path)
	t.Setenv("SSL_CERT_DIR", t.TempDir())

	for name, test := range map[string]struct {
		certificate tls.Certificate
		http2       bool
		failure     string
	}{
		"HTTP 1":       {certificate: good},
		"HTTP 2":       {certificate: good, http2: true},
		"another name": {certificate: misnamed, failure: "not 127.0.0.1"},
		"expired":      {certificate: expired, failure: "has expired"},
		"untrusted":    {certificate: selfSigned(t, "untrusted", "127.0.0.1", 9000), failure: "unknown authority"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, c := t.TempDir(), unstartedCollector(t)
			c.TLS, c.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{test.certificate}}, test.http2
			c.Config.ErrorLog = log.New(io.Discard, "", 0)
			c.StartTLS()
			write(t, dir, "SELECT 1")
			if test.failure == "" {
				shipAll(t, dir, c)
				c.holds(t, stored(t, dir))
				return
			}
			shipper, _ := start(t, dir, c)
			await(t, "the failure is noted", func() bool { return saved(t, dir).Failure != "" || len(c.asked()) > 0 })
			shipper.Drain()
			if at := saved(t, dir); len(c.asked()) > 0 || at.Next > 0 || at.Stopped || !strings.Contains(at.Failure, test.failure) {
				t.Errorf("%d requests, and the cursor is %+v", len(c.asked()), at)
			}
		})
	}
}
