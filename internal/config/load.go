package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
)

// Where things are when nothing says otherwise.
const (
	DefaultPath     = "/etc/selectgate/selectgate.yaml"
	DefaultStateDir = "/var/lib/selectgate"
)

const maxFileBytes = 4 << 20

// DefaultAddress returns the address on which a dialect is served unless listen says otherwise.
func DefaultAddress(dialect classify.Dialect) string {
	if dialect == classify.Postgres {
		return "127.0.0.1:6543"
	}
	return "127.0.0.1:6306"
}

// Address returns the address on which a dialect is served, or is empty if it is not.
func (l Listen) Address(dialect classify.Dialect) string {
	if dialect == classify.Postgres {
		return l.Postgres
	}
	return l.MySQL
}

// DatabaseOf returns the key of the first of an agent's databases that has the dialect, and the name as
// its key or on its server. Either may be empty.
func (c *Config) DatabaseOf(agent *Agent, dialect classify.Dialect, name string) (string, error) {
	for _, key := range agent.Databases {
		if target := c.Databases[key]; (dialect == "" || dialect == target.Dialect) && slices.Contains([]string{"", key, target.Database}, name) {
			return key, nil
		}
	}
	return "", fmt.Errorf("none of agent %q's databases (%s) fits --dialect and --database", agent.Name, strings.Join(agent.Databases, ", "))
}

// Load reads and checks a file. Its error has one line for each problem, as file:line: key: message.
func Load(path string) (*Config, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	c, root, err := parseTree(data, path)
	if err == nil {
		c.lines = tableLines(root)
	}
	return c, err
}

// Parse is Load for a file that has been read already. Relative paths start at path's folder.
// The result does not know its lines, so two layouts of one configuration are equal.
func Parse(data []byte, path string) (*Config, error) {
	c, _, err := parseTree(data, path)
	return c, err
}

func parseTree(data []byte, path string) (*Config, node, error) {
	r := &reader{path: path}
	root := r.document(data)
	if err := r.err(); err != nil {
		return nil, root, err
	}
	c := r.config(root)
	if err := r.err(); err != nil {
		return nil, root, err
	}
	c.complete()
	c.describe(root, &r.variables)
	return c, root, nil
}

// A place is an entry of an agent's list, or with no entry the list itself.
type place struct{ agent, key, entry string }

func tableLines(root node) map[place]int {
	lines := map[place]int{}
	for _, agent := range root.child("agents").children {
		for _, list := range agent.child("tables").children {
			key := "tables." + list.key
			lines[place{agent.key, key, ""}] = list.line
			for _, item := range list.children {
				lines[place{agent.key, key, strings.TrimSpace(item.text)}] = item.line
			}
		}
	}
	return lines
}

// Line returns the line of an entry under an agent's key, such as tables.deny, or failing that the key's own, or 0.
func (c *Config) Line(agent, key, entry string) int {
	return cmp.Or(c.lines[place{agent, key, entry}], c.lines[place{agent, key, ""}])
}

// ForUpstream returns the configuration of a gateway with no file: one database under its own name,
// and one agent with the default policy and limits. An empty address means the default.
func ForUpstream(target dsn.Target, stateDir, address, agent string, password dsn.Secret) *Config {
	c := &Config{
		StateDir:  stateDir,
		Listen:    Listen{Postgres: address, MySQL: address},
		Limits:    DefaultLimits(),
		Databases: map[string]dsn.Target{target.Database: target},
		Agents: map[string]*Agent{agent: {
			Name: agent, Password: password, Databases: []string{target.Database},
			Policy: &classify.Policy{}, Limits: DefaultLimits(),
		}},
	}
	c.complete()
	c.describe(node{}, &variables{})
	return c
}

func readFile(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if data, err = io.ReadAll(io.LimitReader(file, maxFileBytes+1)); len(data) > maxFileBytes {
		return nil, fmt.Errorf("%s is larger than 4 MiB", path)
	}
	return data, err
}

// complete fills in what follows from the rest.
func (c *Config) complete() {
	address := func(dialect classify.Dialect) string {
		for _, target := range c.Databases {
			if target.Dialect == dialect {
				return cmp.Or(c.Listen.Address(dialect), DefaultAddress(dialect))
			}
		}
		return ""
	}
	c.Listen.Postgres, c.Listen.MySQL = address(classify.Postgres), address(classify.MySQL)
	for name, target := range c.Databases {
		c.Databases[name] = target.Tracked()
	}
	for _, agent := range c.Agents {
		agent.splitByDatabase()
	}
}

// SameApartFrom reports whether two configurations mean the same, leaving one agent aside.
func (c *Config) SameApartFrom(other *Config, agent string) bool {
	rest := func(c Config) Config {
		c.Agents = maps.Clone(c.Agents)
		delete(c.Agents, agent)
		c.describe(node{}, &variables{})
		c.Queries = nil
		for name, a := range c.Agents {
			c.Agents[name] = new(*a)
			c.Agents[name].onDatabase = nil
			c.Agents[name].Policy = nil // the hash stands for it, without the lines that its entries are on
		}
		return c
	}
	return reflect.DeepEqual(rest(*c), rest(*other))
}
