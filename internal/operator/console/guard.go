package console

import (
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/selectgate/selectgate/internal/config/dsn"
)

const (
	cookieName = "selectgate"
	// maxRequestBytes bounds a header and a body. It has room for a statement to try, with every byte escaped.
	maxRequestBytes = 128 << 10
)

var headers = map[string]string{
	"Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin", // with no-referrer, a form's Origin would be "null"
	"X-Content-Type-Options":       "nosniff",
}

// A guard admits the one browser that brought the key.
//
// A browser sends a cookie to every port of its host, where other users may listen. So the pages lie under
// a random path, and the cookie is set for that path alone: another server neither gets the cookie nor
// could use it. None of the three secrets tells anything of the others.
type guard struct {
	key, path, cookie string
	keyUsed           atomic.Bool
	pages             http.Handler
}

func newGuard(pages http.Handler) *guard {
	return &guard{key: rand.Text(), path: rand.Text(), cookie: rand.Text(), pages: pages}
}

func (g *guard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range headers {
		w.Header().Set(name, value)
	}
	path, _, below := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch {
	// A foreign name that resolves to loopback would make a foreign page's requests its own. A tunnel changes the port.
	case !dsn.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
		http.Error(w, "The console answers only as 127.0.0.1, [::1] or localhost.", http.StatusForbidden)
	case !fromItself(r):
		http.Error(w, "The console takes no request from another page. Paste its address into the browser.", http.StatusForbidden)
	case r.Method == http.MethodGet && r.URL.Path == "/" && same(r.URL.Query().Get("key"), g.key) && !g.keyUsed.Swap(true):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: g.cookie, Path: "/" + g.path + "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
		http.Redirect(w, r, "/"+g.path+"/", http.StatusSeeOther)
	case below && same(path, g.path) && slices.ContainsFunc(r.CookiesNamed(cookieName), func(c *http.Cookie) bool { return same(c.Value, g.cookie) }):
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
		http.StripPrefix("/"+g.path, g.pages).ServeHTTP(w, r)
	default:
		http.Error(w, "Open the address that `selectgate console` printed. Its key works once; for a new one, start the console again.", http.StatusForbidden)
	}
}

// fromItself reports whether a request comes from the console's own pages, or from the address bar.
func fromItself(r *http.Request) bool {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	return (origin == "http://"+r.Host || origin == "" && r.Method == http.MethodGet) &&
		(site == "" || site == "none" || site == "same-origin") &&
		r.Header.Get("Sec-Purpose") == "" // a browser that loads an address ahead of time would spend the key
}

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}
