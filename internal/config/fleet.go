package config

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

// Fleet names the store through which several gateways act as one. It is zero for a single gateway.
type Fleet struct {
	// Address is a host and a port.
	Address  string
	Database int
	User     string
	Password dsn.Secret
	TLS      bool
	// CAFile holds the authorities to trust in place of the system's.
	CAFile string
}

func (r *reader) fleet(n node) (f Fleet) {
	var link, authorities node
	r.section(n, keys{"url": func(n node) { link = n }, "ca_file": func(n node) { authorities = n }})
	if link.kind != absent {
		f = r.storeURL(link)
	} else if n.kind != absent {
		r.failf(n, "has no url; add url: redis://host:6379, or remove the section for a single gateway")
	}
	if authorities.kind != absent {
		if f.CAFile = r.file(authorities, r.text(authorities)); !f.TLS {
			r.failf(authorities, "applies only to a url that starts with rediss://")
		}
	}
	return f
}

// storeURL quotes no part of the URL in its messages: in one that is malformed, any may be the password.
func (r *reader) storeURL(n node) (f Fleet) {
	text, fill := strings.TrimSpace(n.text), func(part string) string { return r.fill(n, part) }
	if n.kind != scalar || r.variables.leads(text) { // the variable holds the URL's own syntax
		text, fill = r.text(n), func(part string) string { return part }
	}
	const form = "write redis://[user:password@]host[:port][/number], or rediss:// for TLS, and percent-encode punctuation in the password or put it in a ${VARIABLE}"
	scheme, rest, _ := strings.Cut(text, "://")
	login := ""
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		login, rest = rest[:at+1], rest[at+1:]
	}
	u, err := url.Parse(scheme + "://" + login + fill(rest))
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" {
		r.failf(n, form)
		return f
	}
	password, hasPassword := u.User.Password()
	f = Fleet{
		Address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")), TLS: u.Scheme == "rediss",
		User: fill(u.User.Username()), Password: dsn.Secret(fill(password)),
	}
	number, err := strconv.ParseUint(cmp.Or(strings.TrimPrefix(u.Path, "/"), "0"), 10, 16)
	if f.Database = int(number); err != nil || !ValidAddress(f.Address) {
		r.failf(n, form)
	} else if f.User != "" && !hasPassword {
		r.failf(n, "has a user and no password; write redis://:password@host, or redis://user:password@host")
	}
	return f
}

func (r *reader) proxies(n node) (networks []netip.Prefix) {
	for _, item := range r.items(n) {
		text := r.text(item)
		network, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			network, err = address.Unmap().Prefix(address.Unmap().BitLen())
		}
		switch {
		case err != nil || network.Addr().Is4In6():
			r.failf(item, "%q is not an IP address or a network; write for example 10.0.0.5 or 10.0.0.0/28", text)
		case network.Bits() == 0:
			r.failf(item, "%q would let every client claim any address; list the load balancers only", text)
		case network != network.Masked():
			r.failf(item, "%q could mean one address or a network; write %s or %s", text, network.Addr(), network.Masked())
		}
		networks = append(networks, network)
	}
	return networks
}
