package dsn

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// Address returns the arguments for net.Dial.
func (t Target) Address() (network, address string) {
	switch {
	case !t.isSocket():
		return "tcp", net.JoinHostPort(t.Host, strconv.Itoa(t.Port))
	case t.Dialect == classify.Postgres:
		return "unix", filepath.Join(t.Host, ".s.PGSQL."+strconv.Itoa(t.Port))
	default:
		return "unix", t.Host
	}
}

func (t Target) isSocket() bool { return t.Server().isSocket() }

func (s Server) isSocket() bool { return strings.HasPrefix(s.Host, "/") }

// Local reports whether every server is on this machine.
func (t Target) Local() bool {
	return !slices.ContainsFunc(t.Servers(), func(s Server) bool { return !s.isSocket() && !IsLoopback(s.Host) })
}

// IsLoopback reports whether a host is this machine. It looks no name up, so only "localhost" counts.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// settleTLS fills in the mode where the DSN gave none, and refuses settings that contradict each other.
func (t *Target) settleTLS() error {
	onlySockets := !slices.ContainsFunc(t.Servers(), func(s Server) bool { return !s.isSocket() })
	switch {
	case onlySockets && (t.TLS.Mode == "" || t.Dialect == classify.Postgres):
		t.TLS.Mode = "disable" // PostgreSQL has no TLS on a socket, whatever the mode.
	case t.TLS.Mode == "" && t.Local() && t.TLS.CAFile == "":
		t.TLS.Mode = "prefer"
	case t.TLS.Mode == "", t.TLS.Mode == "require" && t.TLS.CAFile == "system":
		t.TLS.Mode = "verify-full"
	case t.TLS.Mode == "require" && t.TLS.CAFile != "":
		t.TLS.Mode = "verify-ca" // as in libpq
	}
	if t.TLS.CAFile == "system" {
		t.TLS.CAFile = ""
	}
	switch {
	case t.TLS.Mode == "verify-ca" && t.TLS.CAFile == "":
		return errors.New("verify-ca with the system's authorities would accept anyone's certificate; add sslrootcert=FILE or use sslmode=verify-full")
	case t.ChannelBinding == "require" && t.TLS.Mode == "disable":
		return errors.New("channel_binding=require needs TLS, which sslmode=disable and a Unix socket do not have")
	case (t.TLS.CertFile == "") != (t.TLS.KeyFile == ""):
		return errors.New("the DSN has only one of sslcert and sslkey; give both")
	}
	return nil
}

// TLSConfig reads the files that the Target names and returns the configuration for its mode, or
// nil for disable. Under prefer alone, the caller may go on without TLS if the server offers none.
func (t Target) TLSConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: t.Host, MinVersion: tls.VersionTLS12}
	var err error
	switch t.TLS.Mode {
	case "disable":
		return nil, nil
	case "prefer", "require":
		config.InsecureSkipVerify = true
	case "verify-ca":
		// The standard check cannot leave out the name, so it is replaced.
		config.InsecureSkipVerify = true
		config.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(state.PeerCertificates, config.RootCAs) }
		config.RootCAs, err = readAuthorities(t.TLS.CAFile)
	case "verify-full":
		if t.TLS.CAFile != "" {
			config.RootCAs, err = readAuthorities(t.TLS.CAFile)
		}
	default:
		err = fmt.Errorf("unknown TLS mode %q", t.TLS.Mode)
	}
	if err != nil {
		return nil, err
	}
	if t.TLS.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.TLS.CertFile, t.TLS.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading sslcert and sslkey: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func readAuthorities(path string) (*x509.CertPool, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading sslrootcert: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(data) {
		return nil, fmt.Errorf("sslrootcert %s holds no certificate in PEM form", path)
	}
	return pool, nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	if len(chain) == 0 {
		return errors.New("the server sent no certificate")
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	return err
}

// ClientURL returns the DSN with which an agent reaches a gateway that listens on address. It holds
// the password. An address that stands for every interface becomes loopback.
func ClientURL(dialect classify.Dialect, address, user, password, database string) string {
	if host, port := splitAddress(address); host == "" || net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	u := url.URL{
		Scheme: string(dialect), User: url.UserPassword(user, password), Host: address,
		Path: "/" + database, RawPath: "/" + escapeSegment(database),
	}
	return u.String()
}

// URL returns a DSN, password included, that Parse reads as t.
func (t Target) URL() string {
	query := url.Values{}
	for name, value := range t.Params {
		query.Set(name, value)
	}
	for name, value := range (fields{
		"sslmode": t.TLS.Mode, "sslrootcert": t.TLS.CAFile, "sslcert": t.TLS.CertFile, "sslkey": t.TLS.KeyFile,
		"target_session_attrs": t.SessionAttrs, "channel_binding": t.ChannelBinding,
	}) {
		if value != "" {
			query.Set(name, value)
		}
	}
	if t.ConnectTimeout > 0 {
		query.Set("connect_timeout", strconv.FormatFloat(t.ConnectTimeout.Seconds(), 'f', -1, 64))
	}
	u := url.URL{
		Scheme: string(t.Dialect), User: url.UserPassword(t.User, string(t.Password)),
		Path: "/" + t.Database, RawPath: "/" + escapeSegment(t.Database),
	}
	var hosts, ports, addresses []string
	for _, server := range t.Servers() {
		hosts, ports, addresses = append(hosts, server.Host), append(ports, strconv.Itoa(server.Port)), append(addresses, server.String())
	}
	if slices.ContainsFunc(t.Servers(), Server.isSocket) {
		query.Set("host", strings.Join(hosts, ","))
		query.Set("port", strings.Join(ports, ","))
	} else {
		u.Host = strings.Join(addresses, ",")
	}
	// libpq does not read + as a space.
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}

func escapeSegment(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
