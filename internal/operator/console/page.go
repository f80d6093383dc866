package console

import (
	"context"
	"errors"
	"html/template"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/server/admin"
)

const (
	// statusPatience keeps a gateway that hangs from holding up the log's screens.
	statusPatience = 5 * time.Second
	progressEvery  = 400 * time.Millisecond
)

// tones give the words for a state their colour.
var tones = map[string]string{
	"up": "good", "active": "good", "ok": "good", "open": "good", "note": "good", "allowed": "good",
	"paused": "warn", "silent": "warn", "limited": "warn", "warning": "warn", "error": "warn", "timeout": "warn", "overflow": "warn", "truncated": "warn", "cancelled": "warn",
	"down": "bad", "failing": "bad", "halted": "bad", "blocked": "bad", "revoked": "bad", "problem": "bad", "refused": "bad",
	"masked": "info", "filtered": "info", "running": "info",
}

// pages are parsed at their first use, so that the other commands do not pay for it.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(export.Layout("console").Funcs(template.FuncMap{
		"link":     form{}.With,
		"one":      one,
		"tone":     func(state string) string { return tones[state] },
		"millis":   func(n int64) time.Duration { return time.Duration(n) * time.Millisecond },
		"since":    func(t time.Time) time.Duration { return max(time.Since(t).Truncate(time.Second), time.Second) },
		"share":    func(used, limit int64) float64 { return float64(used) / float64(max(limit, 1)) },
		"rules":    export.Rules,
		"outcomes": func() []string { return export.Outcomes },
	}).ParseFS(files, "pages/*.html"))
})

// A screen is a page and what fills it.
type screen struct {
	page       string
	Title, Tab string
	// Live has the browser fetch it again every two seconds.
	Live bool
	load func(*visit) (any, error)
}

// A visit is one request for a screen.
type visit struct {
	screen
	ctx  context.Context
	Form form
	// Status is nil if the gateway is Stopped, or if it is Silent for another reason.
	Status  *gate.Status
	Stopped bool
	Silent  string
	Notice  *notice
	Tabs    []tab
	// Data is what load has returned, unless Failure says why not.
	Data    any
	Failure string
	NoLog   bool

	percent atomic.Int64
}

type tab struct{ Name, Path string }

var tabs = []tab{
	{"Overview", "./"}, {"Sessions", "sessions"}, {"Refusals", "refusals"}, {"Calls", "calls"}, {"Access", "access"}, {"Evidence", "evidence"},
}

func (v *visit) progress(done, total int64) { v.percent.Store(done * 100 / max(total, 1)) }

// A badInput is the operator's own mistake.
type badInput struct{ error }

// show sends a screen. If loading takes long, the top of the page goes first and progress bars follow it,
// of which the stylesheet shows only the last. So progress needs no script, and leaving the page ends the work.
func (c *Console) show(w http.ResponseWriter, r *http.Request, s screen) {
	v := &visit{screen: s, ctx: r.Context(), Form: formOf(r.URL.Query()), Tabs: tabs, Notice: c.notices.read(r.Header.Get("X-Poll") == "")}
	c.askStatus(v)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	write := func(name string, data any) {
		// A template fails only with its writer, or by a fault that the tests would find. The page then ends with why.
		if err := pages().ExecuteTemplate(w, name, data); err != nil {
			template.HTMLEscape(w, []byte(err.Error()))
		}
	}
	begun := false
	stop := every(progressEvery, func() {
		if !begun {
			write("top", v)
		}
		begun = true
		write("working", v.percent.Load())
		_ = http.NewResponseController(w).Flush() // a browser that has gone ends the request's context
	})
	defer stop()
	data, err := s.load(v)
	stop()

	if v.Data, v.NoLog = data, errors.Is(err, logfile.ErrNoLog); err != nil {
		v.Data, v.Failure = nil, err.Error()
	}
	if !begun {
		if _, bad := errors.AsType[badInput](err); bad {
			w.WriteHeader(http.StatusBadRequest)
		}
		write("top", v)
	}
	if s.Title != "" {
		write(s.page, v)
	}
	write("bottom", v)
}

func (c *Console) askStatus(v *visit) {
	ctx, cancel := context.WithTimeout(v.ctx, statusPatience)
	defer cancel()
	switch answer, err := admin.Send(ctx, c.StateDir, admin.Request{Action: admin.Status}); {
	case errors.Is(err, admin.ErrNotRunning):
		v.Stopped = true
	case err != nil:
		v.Silent = err.Error()
	default:
		v.Status = &answer.Status
	}
}

// every calls tick in the background until stop has returned.
func every(period time.Duration, tick func()) (stop func()) {
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(period):
				tick()
			}
		}
	})
	return sync.OnceFunc(func() { close(done); ticking.Wait() })
}

// A notice says what came of an action or a download.
type notice struct {
	Tone  string
	Lines []string
}

// notices holds the latest, until the operator has seen it and has gone on to another page.
type notices struct {
	mu     sync.Mutex
	latest *notice
	seen   bool
}

func (n *notices) post(tone string, lines ...string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.latest, n.seen = &notice{tone, lines}, false
}

// report posts what was done, as a warning if there is more to say.
func (n *notices) report(done string, warnings []string) {
	if len(warnings) == 0 {
		n.post("good", done)
	} else {
		n.post("warn", append([]string{done}, warnings...)...)
	}
}

func (n *notices) read(newPage bool) *notice {
	n.mu.Lock()
	defer n.mu.Unlock()
	if newPage && n.seen {
		n.latest = nil
	}
	n.seen = true
	return n.latest
}

// seeOther sends the browser to a page beside this one. http.Redirect would lose the guard's path.
func seeOther(w http.ResponseWriter, page string) {
	w.Header().Set("Location", page)
	w.WriteHeader(http.StatusSeeOther)
}
