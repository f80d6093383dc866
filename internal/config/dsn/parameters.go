package dsn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/classify"
)

// A parameter says what a name in a DSN means.
type parameter struct {
	// field is libpq's name for what is set. It is empty if the parameter is ignored.
	field string
	// runtime marks a field that goes into Target.Params.
	runtime bool
	// only lists the values that are supported, if not all are. The first is the default.
	only []string
}

// The tables' keys are in lower case and without - or _, since each driver spells names its own way.
var (
	commonParameters = map[string]parameter{
		"host": {field: "host"}, "port": {field: "port"}, "user": {field: "user"}, "password": {field: "password"},
		"dbname": {field: "dbname"}, "database": {field: "dbname"},
		"sslmode": {field: "sslmode"}, "ssl": {field: "sslmode"},
		"sslrootcert": {field: "sslrootcert"}, "sslcert": {field: "sslcert"}, "sslkey": {field: "sslkey"},
		"connecttimeout": {field: "connect_timeout"},
		// The gateway keeps its own timers.
		"sockettimeout": {}, "tcpkeepalive": {},
	}
	dialectParameters = map[classify.Dialect]map[string]parameter{
		classify.Postgres: {
			"options":         {field: "options", runtime: true},
			"searchpath":      {field: "search_path", runtime: true},
			"currentschema":   {field: "search_path", runtime: true}, // pgJDBC's name
			"applicationname": {field: "application_name", runtime: true},
			"timezone":        {field: "timezone", runtime: true},
			"keepalives":      {}, "keepalivesidle": {}, "keepalivesinterval": {}, "keepalivescount": {},
			"channelbinding":     {field: "channel_binding", only: []string{"prefer", "disable", "require"}},
			"targetsessionattrs": {field: "target_session_attrs", only: []string{"any", "read-write", "read-only", "primary", "standby", PreferStandby}},
			// Another value asks for a protection that the gateway would not give.
			"gssencmode": {only: []string{"disable", "prefer"}},
		},
		classify.MySQL: {
			"tls": {field: "sslmode"}, "usessl": {field: "sslmode"},
			"sslca": {field: "sslrootcert"}, "serversslcert": {field: "sslrootcert"},
			"socket": {field: "socket"}, "unixsocket": {field: "socket"},
			"timeout": {field: "connect_timeout"},
			// These steer a driver, and the agent's own driver decides them.
			"charset": {}, "collation": {}, "characterencoding": {}, "useunicode": {}, "parsetime": {}, "loc": {},
			"servertimezone": {}, "readtimeout": {}, "writetimeout": {}, "autoreconnect": {},
			"allowpublickeyretrieval": {only: []string{"true"}},
		},
	}
)

// modes maps each driver's word for a TLS mode to libpq's.
var modes = map[string]string{
	"disable": "disable", "disabled": "disable", "false": "disable",
	"prefer": "prefer", "preferred": "prefer",
	"allow":   "prefer", // accepts the same servers, and tries the safer way first
	"require": "require", "required": "require", "skipverify": "require", "trust": "require",
	"verifyca":   "verify-ca",
	"verifyfull": "verify-full", "verifyidentity": "verify-full",
	"true": "verify-full", // drivers disagree, so it means the strictest
}

var separators = strings.NewReplacer("-", "", "_", "")

func fold(word string) string { return separators.Replace(strings.ToLower(word)) }

func lookUp(dialect classify.Dialect, key string) (parameter, bool) {
	if p, ok := commonParameters[fold(key)]; ok {
		return p, true
	}
	p, ok := dialectParameters[dialect][fold(key)]
	return p, ok
}

// fields holds a DSN's values under libpq's names.
type fields map[string]string

func (f fields) set(name, value string) error {
	if old := f[name]; old != "" && value != "" && old != value {
		return fmt.Errorf("the DSN gives %s twice, with different values; keep one", name)
	}
	f[name] = cmp.Or(value, f[name])
	return nil
}

// setTimeout reads a time with or without a unit. A bare number is seconds, except under the names
// that MySQL's own connectors give to milliseconds.
func (f fields) setTimeout(dialect classify.Dialect, item pair) error {
	unit := "s"
	if key := strings.ToLower(item.key); dialect == classify.MySQL && (key == "connecttimeout" || key == "connect-timeout") {
		unit = "ms"
	}
	timeout, err := time.ParseDuration(item.value)
	if err != nil {
		timeout, err = time.ParseDuration(cmp.Or(item.value, "0") + unit)
	}
	if err != nil {
		return fmt.Errorf("the DSN's %s is not a time; write for example connect_timeout=5 for 5 seconds", item.key)
	}
	return f.set("connect_timeout", max(timeout, 0).String())
}

func assemble(dialect classify.Dialect, pairs []pair) (Target, error) {
	main, runtime := fields{}, fields{}
	for i, item := range pairs {
		p, known := lookUp(dialect, item.key)
		var err error
		switch {
		case item.key == keyAddress:
			host, port := splitAddresses(item.value)
			err = errors.Join(main.set("host", host), main.set("port", port))
		case !known && i > 0 && pairs[i-1].key == "password":
			// It may be the rest of a password that was not quoted.
			err = errors.New("the DSN has an unknown parameter after the password; remove it, or quote or percent-encode the password")
		case !known:
			err = fmt.Errorf("the DSN's parameter %q is not supported; remove it", item.key)
		case p.only != nil && !slices.Contains(p.only, strings.ToLower(item.value)):
			err = fmt.Errorf("the DSN's parameter %s is supported only as %s", item.key, strings.Join(p.only, ", "))
		case p.only != nil && strings.EqualFold(item.value, p.only[0]):
		case p.only != nil && p.field != "":
			err = main.set(p.field, strings.ToLower(item.value))
		case p.field == "connect_timeout":
			err = main.setTimeout(dialect, item)
		case p.field == "sslmode" && modes[fold(item.value)] == "":
			err = fmt.Errorf("the DSN's %s is not a TLS mode; write sslmode= and one of disable, prefer, require, verify-ca and verify-full", item.key)
		case p.field == "sslmode":
			err = main.set(p.field, modes[fold(item.value)])
		case p.runtime:
			err = runtime.set(p.field, item.value)
		case p.field != "":
			err = main.set(p.field, item.value)
		}
		if err != nil {
			return Target{}, err
		}
	}
	target, err := main.target(dialect)
	if len(runtime) > 0 {
		target.Params = runtime
	}
	return target, err
}

// servers pairs hosts with ports. One port stands for all, and an empty one for the default.
func (f fields) servers(dialect classify.Dialect) (servers []Server, err error) {
	usual, hosts, ports := "5432", strings.Split(f["host"], ","), strings.Split(f["port"], ",")
	if dialect == classify.MySQL {
		if usual = "3306"; f["socket"] != "" || strings.HasPrefix(f["host"], "/") {
			hosts = []string{cmp.Or(f["socket"], f["host"])}
		}
	}
	if len(ports) != 1 && len(ports) != len(hosts) {
		return nil, fmt.Errorf("the DSN has %d hosts and %d ports; give one port for all, or one for each", len(hosts), len(ports))
	}
	for i, host := range hosts {
		port, err := strconv.ParseUint(cmp.Or(strings.TrimSpace(ports[i%len(ports)]), usual), 10, 16)
		server := Server{strings.TrimSpace(host), int(port)}
		switch socket := server.isSocket() && (dialect == classify.Postgres || len(hosts) == 1); {
		case err != nil || port == 0:
			return nil, errors.New("the DSN's port is not a number from 1 to 65535; write user:password@host:port")
		case server.Host == "":
			return nil, errors.New("the DSN names no host, or has an empty one in its list; add one, or for a Unix socket add host=/its/path")
		case !socket && (f["socket"] != "" || strings.ContainsAny(server.Host, "/@ \t\r\n")):
			return nil, errors.New("each host of the DSN must be one name or address, or the absolute path of a Unix socket")
		}
		servers = append(servers, server)
	}
	return servers, nil
}

func (f fields) target(dialect classify.Dialect) (Target, error) {
	servers, err := f.servers(dialect)
	if err != nil {
		return Target{}, err
	}
	t := Target{
		Dialect: dialect, Host: servers[0].Host, Port: servers[0].Port, Others: append([]Server(nil), servers[1:]...),
		User: f["user"], Password: Secret(f["password"]), Database: f["dbname"],
		TLS: TLS{Mode: f["sslmode"], CAFile: f["sslrootcert"], CertFile: f["sslcert"], KeyFile: f["sslkey"]},

		SessionAttrs: f["target_session_attrs"], ChannelBinding: f["channel_binding"],
	}
	t.ConnectTimeout, _ = time.ParseDuration(f["connect_timeout"]) // none is zero
	if dialect == classify.Postgres {
		t.Database = cmp.Or(t.Database, t.User)
	}
	switch {
	case t.User == "":
		return Target{}, errors.New("the DSN names no user; write user:password@ before the host")
	case t.Database == "":
		return Target{}, errors.New("the DSN names no database; write /database after the host")
	}
	if err := t.settleTLS(); err != nil {
		return Target{}, err
	}
	return t, nil
}
