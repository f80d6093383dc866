package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/host/statefile"
)

// The self-signed pair in the state folder. Clients can be given the certificate as their CA.
const (
	ownCertificate = "tls.crt"
	ownKey         = "tls.key"
	ownLifetime    = 10 * 365 * 24 * time.Hour
)

// loadCertificate returns the configured pair or else the gateway's own, which it makes the first time.
func loadCertificate(cfg *config.Config) (*tls.Certificate, error) {
	certFile, keyFile := certificateFiles(cfg)
	if cfg.TLS.CertFile == "" && statefile.Missing(certFile) {
		if err := selfSign(certFile, keyFile); err != nil {
			return nil, fmt.Errorf("making a TLS certificate: %w", err)
		}
	}
	return readPair(certFile, keyFile)
}

// CheckCertificate says why a start could not load the certificate. It makes none.
func CheckCertificate(cfg *config.Config) (err error) {
	if certFile, keyFile := certificateFiles(cfg); cfg.TLS.CertFile != "" || !statefile.Missing(certFile) {
		_, err = readPair(certFile, keyFile)
	}
	return err
}

func certificateFiles(cfg *config.Config) (certFile, keyFile string) {
	if cfg.TLS.CertFile == "" {
		return filepath.Join(cfg.StateDir, ownCertificate), filepath.Join(cfg.StateDir, ownKey)
	}
	return cfg.TLS.CertFile, cfg.TLS.KeyFile
}

func readPair(certFile, keyFile string) (*tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("loading the TLS certificate %s and its key %s: %w", certFile, keyFile, err)
	}
	return &pair, nil
}

func selfSign(certFile, keyFile string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "selectgate"},
		NotBefore:             time.Now().Add(-24 * time.Hour), // for clients whose clocks are behind
		NotAfter:              time.Now().Add(ownLifetime),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	if host, err := os.Hostname(); err == nil && !strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) {
		template.DNSNames = append(template.DNSNames, host)
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	// The certificate last: once it is there, the pair is whole.
	if err := statefile.Replace(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})); err != nil {
		return err
	}
	return statefile.Replace(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}
