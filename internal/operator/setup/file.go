package setup

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/gate/login/credential"
)

const fileTemplate = `# selectgate's configuration. It holds a database password, so keep its mode at 0600.
# Every key is explained in docs/configuration.md.

# The audit log, the keys and the control socket. A relative path starts at this file's folder.
state_dir: %[1]s

listen:
  # Clients on other machines must use TLS.
  %[2]s: %[3]q

# Unless you name a certificate, a self-signed one is made and kept in state_dir.
# tls: {cert_file: server.crt, key_file: server.key}

# audit: {literals: redact, retention: 90d}

databases:
  %[4]q:
    # Agents never see this login. To keep its password out of this file, put a variable
    # in its place, as in ${DB_PASSWORD}, or use dsn_file.
    dsn: %[5]q

agents:
  %[6]s:
    password_hash: %[7]q
    databases: [%[4]q]
    # The catalogs list only what the agent can read.
    catalog: scoped
    # principal: analytics-team
    # tables: {deny: [secrets]}
    # columns: {deny: [customers.card], mask: {customers.email: email}}
    # functions: {allow: [net_of_tax]}
    # limits: {max_rows: 5000, statement_timeout: 10s}
`

// WriteConfig writes a first configuration to path, and returns the DSN of its agent, whose password
// is kept only as a hash. It fails with fs.ErrExist if the file exists. An empty address means the default.
func WriteConfig(path string, target dsn.Target, address string) (agentDSN string, err error) {
	// The user meant these from the working directory, and in the file they would start at its folder.
	for _, file := range []*string{&target.TLS.CAFile, &target.TLS.CertFile, &target.TLS.KeyFile} {
		if *file != "" {
			if *file, err = filepath.Abs(*file); err != nil {
				return "", err
			}
		}
	}
	stateDir := "selectgate-state"
	if path == config.DefaultPath {
		stateDir = config.DefaultStateDir
	}
	address = cmp.Or(address, config.DefaultAddress(target.Dialect))
	password := credential.Generate()
	text := fmt.Appendf(nil, fileTemplate, stateDir, target.Dialect, address, target.Database, target.URL(), Agent, credential.New(password).Encode())
	if _, err := config.Parse(text, path); err != nil {
		return "", fmt.Errorf("the file would not load: %w", err)
	}
	if err := create(path, text); err != nil {
		return "", err
	}
	return dsn.ClientURL(target.Dialect, address, Agent, password, target.Database), nil
}
