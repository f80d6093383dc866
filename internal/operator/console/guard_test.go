package console_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/console"
	"github.com/selectgate/selectgate/internal/server/admin"
	"github.com/selectgate/selectgate/internal/testing/dbtest"
	"github.com/selectgate/selectgate/internal/testing/testdb"
	"github.com/selectgate/selectgate/internal/testing/testgate"
)

func TestMain(m *testing.M) { dbtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, stateDir, configPath string) *console.Console {
	t.Helper()
	c := must(console.Start(console.Options{
		Listen: console.AnyPort, StateDir: stateDir, Config: func() (*config.Config, error) { return config.Load(configPath) },
	}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// A client has spent a console's key.
type client struct {
	t      *testing.T
	home   *url.URL
	cookie *http.Cookie
}

func enter(t *testing.T, c *console.Console) client {
	t.Helper()
	jar := must(cookiejar.New(nil))
	response, err := (&http.Client{Jar: jar}).Get(c.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return client{t, response.Request.URL, jar.Cookies(response.Request.URL)[0]}
}

// send makes a request as the console's own page would, after a change. With a body it is a POST.
func (c client) send(page, body string, change func(*http.Request)) (status int, header http.Header, text string) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	request := must(http.NewRequestWithContext(c.t.Context(), method, must(c.home.Parse(page)).String(), strings.NewReader(body)))
	request.Header = http.Header{"Origin": {"http://" + c.home.Host}, "Content-Type": {"application/x-www-form-urlencoded"}}
	if request.AddCookie(c.cookie); change != nil {
		change(request)
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		c.t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))
}

func (c client) want(page string, status int, text string) {
	c.t.Helper()
	if got, _, body := c.send(page, "", nil); got != status || !strings.Contains(body, text) {
		c.t.Errorf("%s: want %d with %q, got %d:\n%s", page, status, text, got, body)
	}
}

func TestAForeignRequestGetsNothingAndChangesNothing(t *testing.T) {
	g := testgate.Start(t, testgate.Setup{Server: dbtest.On(t, testdb.Postgres15)})
	c := start(t, g.StateDir, g.ConfigPath)
	own, events := enter(t, c), len(g.Events(t))
	for name, change := range map[string]func(*http.Request){
		"no cookie":      func(r *http.Request) { r.Header.Del("Cookie") },
		"another cookie": func(r *http.Request) { r.Header.Set("Cookie", own.cookie.Name+"=guess") },
		"no path": func(r *http.Request) {
			r.URL.Path = strings.TrimPrefix(r.URL.Path, strings.TrimSuffix(own.home.Path, "/"))
		},
		"the spent key":  func(r *http.Request) { r.URL = must(url.Parse(c.URL)) },
		"a foreign Host": func(r *http.Request) { r.Host = "rebound.example"; r.Header.Set("Origin", "http://rebound.example") },
		"a like Host": func(r *http.Request) {
			r.Host = "127.0.0.1.example"
			r.Header.Set("Origin", "http://127.0.0.1.example")
		},
		"another Origin": func(r *http.Request) { r.Header.Set("Origin", "https://foreign.example") },
		"another port":   func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
		"a null Origin":  func(r *http.Request) { r.Header.Set("Origin", "null") },
		"another site":   func(r *http.Request) { r.Header.Del("Origin"); r.Header.Set("Sec-Fetch-Site", "same-site") },
	} {
		for page, body := range map[string]string{"./": "", "calls": "", "static/console.js": "", "act": "do=halt", "download": "format=csv"} {
			if status, header, text := own.send(page, body, change); status != http.StatusForbidden || len(text) > 200 || header.Get("Set-Cookie") != "" {
				t.Errorf("%s, for %s: %d %v %s", name, page, status, header, text)
			}
		}
	}
	if status, _, _ := own.send("act", "do=halt", func(r *http.Request) { r.Header.Del("Origin") }); status != http.StatusForbidden {
		t.Errorf("a POST with no Origin got %d", status)
	}
	own.want("act?do=halt", http.StatusMethodNotAllowed, "")
	own.want("download?format=csv", http.StatusMethodNotAllowed, "")
	own.want("confirm?do=halt", http.StatusOK, "Halt all agents?")
	for _, body := range []string{"do=reload", "do=kill", "do=revoke"} {
		if status, _, _ := own.send("act", body, nil); status != http.StatusBadRequest {
			t.Errorf("%s got %d", body, status)
		}
	}
	if now := g.Events(t); len(now) != events {
		t.Fatalf("these were recorded: %+v", now[events:])
	}

	tunnel := func(r *http.Request) { r.Host = "localhost:6590"; r.Header.Set("Origin", "http://localhost:6590") }
	status, header, _ := own.send("act", "do=halt", tunnel)
	if status != http.StatusSeeOther || !must(admin.Send(t.Context(), g.StateDir, admin.Request{Action: admin.Status})).Status.Halted {
		t.Errorf("a halt through a tunnel got %d", status)
	}
	if policy := header.Get("Content-Security-Policy"); !strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("the content security policy is %q", policy)
	}
}

func TestItListensOnLoopbackOnly(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:6590", "console.example:6590", "127.0.0.1", ""} {
		if _, err := console.Start(console.Options{Listen: address}); !errors.Is(err, console.ErrNotLoopback) {
			t.Errorf("%q: %v", address, err)
		}
	}
}

func TestBeforeTheFirstStartEachScreenSaysWhatToDo(t *testing.T) {
	own := enter(t, start(t, t.TempDir(), "absent.yaml"))
	for _, page := range []string{"./", "sessions", "access"} {
		own.want(page, http.StatusOK, "The gateway is not running.")
	}
	for _, page := range []string{"refusals", "calls", "evidence"} {
		own.want(page, http.StatusOK, "There is no audit log yet")
	}
	own.want("access", http.StatusOK, "absent.yaml")
	own.want("calls?since=soon", http.StatusBadRequest, "is not a time")
	own.want("call?id=7", http.StatusBadRequest, "is not a call&#39;s id")
}
