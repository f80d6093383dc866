package dsn

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// A pair is one named part of a DSN, decoded. Every form is first cut into pairs with libpq's names.
type pair struct{ key, value string }

// keyAddress lists hosts, each with an optional port. No DSN can spell it, since keys hold no space.
const keyAddress = "host and port"

var schemes = map[string]classify.Dialect{
	"postgres": classify.Postgres, "postgresql": classify.Postgres,
	"mysql": classify.MySQL, "mariadb": classify.MySQL,
}

const oneAddress = `(?:\[[^\]]*\]|[^:/?@#\s]*)(?::\w*)?`

var (
	// The +driver is SQLAlchemy's.
	urlForm     = regexp.MustCompile(`(?is)^(?:jdbc:)?([a-z]+)(?:\+\w+)?://(.*)$`)
	driverForm  = regexp.MustCompile(`(?s)^(?:(.*)@)?(?:(tcp|unix)\(([^()]*)\))?/([^/?@]*)(?:\?(.*))?$`)
	keywordForm = regexp.MustCompile(`^\s*(\w+)\s*=\s*(?:'((?s:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*|$))`)
	// afterLogin is all that may follow the @ of a URL.
	afterLogin = regexp.MustCompile(`(?s)^(` + oneAddress + `(?:,` + oneAddress + `)*)(?:/([^/?@#]*))?(?:\?([\w-]+=.*)?)?$`)
)

// Parse reads a DSN in any of these forms:
//
//	postgres://user:password@host:5432/shop?sslmode=verify-full   also postgresql, mysql and mariadb
//	jdbc:postgresql://host/shop?user=reader&password=secret
//	host=db dbname=shop user=reader password='a secret'           libpq's
//	user:password@tcp(host:3306)/shop?tls=true                    go-sql-driver's
//
// It reads no environment variable and no file. A parameter that it does not know is an error.
func Parse(text string) (Target, error) {
	return ParseTemplate(text, func(part string) string { return part })
}

// ParseTemplate is Parse for text that holds placeholders made of letters and digits. It passes each
// part through fill once the DSN has been cut up and decoded, so what is filled in needs no escaping.
func ParseTemplate(text string, fill func(string) string) (Target, error) {
	dialect, pairs, err := cut(strings.TrimSpace(text))
	if err != nil {
		return Target{}, err
	}
	for i := range pairs {
		if pairs[i].value = fill(pairs[i].value); strings.Contains(pairs[i].value, "\x00") {
			return Target{}, errors.New("the DSN holds a NUL byte, which no server accepts")
		}
	}
	return assemble(dialect, pairs)
}

func cut(text string) (classify.Dialect, []pair, error) {
	if match := urlForm.FindStringSubmatch(text); match != nil {
		dialect, ok := schemes[strings.ToLower(match[1])]
		if !ok {
			return "", nil, errors.New("the DSN's scheme is not supported; use postgres://, postgresql://, mysql:// or mariadb://")
		}
		pairs, err := cutURL(dialect, match[2])
		return dialect, pairs, err
	}
	if keywordForm.MatchString(text) {
		pairs, err := cutKeywords(text)
		return classify.Postgres, pairs, err
	}
	if match := driverForm.FindStringSubmatch(text); match != nil {
		user, password, _ := strings.Cut(match[1], ":")
		address := pair{keyAddress, match[3]}
		if match[2] == "" {
			address.value = "127.0.0.1" // as that driver does
		}
		query, err := cutQuery(match[5])
		return classify.MySQL, append([]pair{address, {"user", user}, {"password", password}, {"dbname", unescape(match[4])}}, query...), err
	}
	return "", nil, errors.New("this is not a DSN; write postgres://user:password@host:5432/database or mysql://user:password@host:3306/database")
}

// cutURL cuts up what follows the scheme. People paste passwords without escaping them, so the login
// ends at the first @ after which the rest reads as an address, a database and known parameters.
func cutURL(dialect classify.Dialect, text string) ([]pair, error) {
	for start := 0; ; {
		next := strings.IndexByte(text[start:], '@')
		match := afterLogin.FindStringSubmatch(text[start:])
		if match != nil && (next < 0 || startsWithParameter(dialect, match[3])) {
			user, password, _ := strings.Cut(text[:max(start-1, 0)], ":")
			query, err := cutQuery(match[3])
			return append([]pair{
				{keyAddress, unescape(match[1])},
				{"user", unescape(user)},
				{"password", unescape(password)},
				{"dbname", unescape(match[2])},
			}, query...), err
		}
		if next < 0 {
			return nil, errors.New("the DSN does not end in host:port/database?name=value; separate hosts with commas, put an IPv6 address in [], and percent-encode other characters")
		}
		start += next + 1
	}
}

func startsWithParameter(dialect classify.Dialect, query string) bool {
	key, _, _ := strings.Cut(query, "=")
	_, ok := lookUp(dialect, key)
	return ok
}

func cutQuery(query string) ([]pair, error) {
	var pairs []pair
	for item := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		key, value, ok := strings.Cut(item, "=")
		if !ok || strings.Contains(key, " ") {
			return nil, errors.New("the DSN has a parameter that is not name=value; write & in a value as %26")
		}
		pairs = append(pairs, pair{key, unescape(value)})
	}
	return pairs, nil
}

// unescape decodes %XX. Text in which a % starts no escape was not encoded, and is taken as it is.
func unescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

var backslashed = regexp.MustCompile(`(?s)\\(.)`)

func cutKeywords(text string) ([]pair, error) {
	var pairs []pair
	for text != "" {
		match := keywordForm.FindStringSubmatch(text)
		if match == nil {
			return nil, errors.New(`the DSN is not all name=value; put a value that holds a space in single quotes, and write a quote as \'`)
		}
		pairs = append(pairs, pair{match[1], backslashed.ReplaceAllString(match[2]+match[3], "$1")})
		text = text[len(match[0]):]
	}
	return pairs, nil
}

// splitAddresses turns host:port,host:port into libpq's two lists.
func splitAddresses(list string) (hosts, ports string) {
	for address := range strings.SplitSeq(list, ",") {
		host, port := splitAddress(address)
		hosts, ports = hosts+","+host, ports+","+port
	}
	if strings.Trim(ports, ",") == "" {
		return hosts[1:], ""
	}
	return hosts[1:], ports[1:]
}

func splitAddress(address string) (host, port string) {
	if host, port, err := net.SplitHostPort(address); err == nil {
		return host, port
	}
	return strings.Trim(address, "[]"), ""
}
