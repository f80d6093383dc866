package config

import (
	"net/textproto"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

// OTLP is audit.otlp.
type OTLP struct {
	// Endpoint is the whole URL that takes logs, or is empty if the log is not shipped.
	Endpoint string
	Headers  map[string]dsn.Secret
}

// ownHeaders describe a request's body or its connection, so another value would break it.
var ownHeaders = map[string]bool{
	"Content-Type": true, "Content-Length": true, "Content-Encoding": true, "Accept-Encoding": true,
	"Transfer-Encoding": true, "Connection": true, "Host": true,
}

func (r *reader) otlp(n node) (o OTLP) {
	var endpoint node
	r.section(n, keys{"endpoint": func(n node) { endpoint = n }, "headers": func(n node) { o.Headers = r.headers(n) }})
	if endpoint.kind == absent {
		r.failf(n, "has no endpoint; add endpoint: https://host:4318, or remove the section to ship nothing")
		return o
	}
	// No part of the URL is quoted, since a token may have been put in it.
	u, err := url.Parse(r.text(endpoint))
	if err == nil && u.Port() != "" {
		_, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		r.failf(endpoint, "write the URL of an OTLP/HTTP receiver, such as https://host:4318")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		r.failf(endpoint, "takes no login, query or fragment; put a credential in audit.otlp.headers")
	default:
		if u.Path == "" || u.Path == "/" {
			u.Path = "/v1/logs"
		}
		o.Endpoint = u.String()
	}
	return o
}

func (r *reader) headers(n node) map[string]dsn.Secret {
	headers := map[string]dsn.Secret{}
	for _, entry := range r.entries(n) {
		// What looks like a name here can be the rest of a value, so it is not repeated.
		if entry.kind == null || !httpguts.ValidHeaderFieldName(entry.key) {
			r.failf(node{line: entry.line, path: n.path}, "write each header as Name: value, with a value that holds punctuation in single quotes")
			continue
		}
		name, value := textproto.CanonicalMIMEHeaderKey(entry.key), r.text(entry)
		switch _, repeated := headers[name]; {
		case ownHeaders[name]:
			r.failf(entry, "is set by the gateway; remove it")
		case repeated:
			r.failf(entry, "is already set, in another case; keep one of the two")
		case !httpguts.ValidHeaderFieldValue(value) || strings.Contains(value, "\t"):
			r.failf(entry, "holds a line break or a control character; remove it")
		}
		headers[name] = dsn.Secret(value)
	}
	return headers
}
