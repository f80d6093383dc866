package dsn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// A parameter says what a name in a DSN means.
type parameter struct {
	// field is libpq's name for what is set. It is empty if the parameter is ignored.
	field string
	// runtime marks a field that goes into Target.Params.
	runtime bool
	// only lists the values, if not all, with which an ignored parameter asks for nothing.
	only []string
}

// The tables' keys are in lower case and without - or _, since each driver spells names its own way.
var (
	commonParameters = map[string]parameter{
		"host": {field: "host"}, "port": {field: "port"}, "user": {field: "user"}, "password": {field: "password"},
		"dbname": {field: "dbname"}, "database": {field: "dbname"},
		"sslmode": {field: "sslmode"}, "ssl": {field: "sslmode"},
		"sslrootcert": {field: "sslrootcert"}, "sslcert": {field: "sslcert"}, "sslkey": {field: "sslkey"},
		// The gateway keeps its own timers.
		"connecttimeout": {}, "sockettimeout": {}, "tcpkeepalive": {},
	}
	dialectParameters = map[classify.Dialect]map[string]parameter{
		classify.Postgres: {
			"options":         {field: "options", runtime: true},
			"searchpath":      {field: "search_path", runtime: true},
			"currentschema":   {field: "search_path", runtime: true}, // pgJDBC's name
			"applicationname": {field: "application_name", runtime: true},
			"timezone":        {field: "timezone", runtime: true},
			"keepalives":      {}, "keepalivesidle": {}, "keepalivesinterval": {}, "keepalivescount": {},
			// Other values ask for a protection that the gateway would not give.
			"channelbinding":     {only: []string{"disable", "prefer"}},
			"gssencmode":         {only: []string{"disable", "prefer"}},
			"targetsessionattrs": {only: []string{"any"}},
		},
		classify.MySQL: {
			"tls": {field: "sslmode"}, "usessl": {field: "sslmode"},
			"sslca": {field: "sslrootcert"}, "serversslcert": {field: "sslrootcert"},
			"socket": {field: "socket"}, "unixsocket": {field: "socket"},
			// These steer a driver, and the agent's own driver decides them.
			"charset": {}, "collation": {}, "characterencoding": {}, "useunicode": {}, "parsetime": {}, "loc": {},
			"servertimezone": {}, "timeout": {}, "readtimeout": {}, "writetimeout": {}, "autoreconnect": {},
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

func assemble(dialect classify.Dialect, pairs []pair) (Target, error) {
	main, runtime := fields{}, fields{}
	for i, item := range pairs {
		p, known := lookUp(dialect, item.key)
		var err error
		switch {
		case item.key == keyAddress:
			host, port := splitAddress(item.value)
			err = errors.Join(main.set("host", host), main.set("port", port))
		case !known && i > 0 && pairs[i-1].key == "password":
			// It may be the rest of a password that was not quoted.
			err = errors.New("the DSN has an unknown parameter after the password; remove it, or quote or percent-encode the password")
		case !known:
			err = fmt.Errorf("the DSN's parameter %q is not supported; remove it", item.key)
		case p.only != nil && !slices.Contains(p.only, strings.ToLower(item.value)):
			err = fmt.Errorf("the DSN's parameter %s is supported only as %s; remove it, and use sslmode=verify-full to authenticate the server",
				item.key, strings.Join(p.only, " or "))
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

func (f fields) target(dialect classify.Dialect) (Target, error) {
	t := Target{
		Dialect: dialect, Host: cmp.Or(f["socket"], f["host"]), Port: 3306,
		User: f["user"], Password: Secret(f["password"]), Database: f["dbname"],
		TLS: TLS{Mode: f["sslmode"], CAFile: f["sslrootcert"], CertFile: f["sslcert"], KeyFile: f["sslkey"]},
	}
	if dialect == classify.Postgres {
		t.Port, t.Database = 5432, cmp.Or(t.Database, t.User)
	}
	if f["port"] != "" {
		port, err := strconv.ParseUint(f["port"], 10, 16)
		if err != nil || port == 0 {
			return Target{}, errors.New("the DSN's port is not a number from 1 to 65535; write user:password@host:port")
		}
		t.Port = int(port)
	}
	switch {
	case t.Host == "":
		return Target{}, errors.New("the DSN names no host; add one, or for a Unix socket add host=/its/path")
	case !t.isSocket() && (f["socket"] != "" || strings.ContainsAny(t.Host, ",/@ \t\r\n")):
		return Target{}, errors.New("the DSN's host must be one name or address, or the absolute path of a Unix socket")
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
