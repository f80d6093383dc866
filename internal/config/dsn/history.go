package dsn

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// A history is what the connections to one database have learnt. All copies of a Target share it.
type history struct {
	mu       sync.Mutex
	health   Health
	timedOut map[Server]time.Time
	// unread has the servers whose catalog the latest call could not read, and when that was.
	unread    map[Server]time.Time
	passwords map[Server]*fetch
}

// Health is what came of the latest attempts to connect.
type Health struct {
	// Checked is when the latest attempt ended, and is zero if there has been none.
	Checked time.Time
	// Server is the one that it reached, and is zero if it failed.
	Server Server
	// Unread is set if that server has lately failed a call for its catalog, and has served none since.
	Unread bool
	// LastError outlasts the failure. It may be that of one host, while another took over.
	LastError   string
	LastErrorAt time.Time
}

// Tracked returns the target with an empty history, in which Connect keeps passwords and health.
func (t Target) Tracked() Target {
	t.history = &history{timedOut: map[Server]time.Time{}, unread: map[Server]time.Time{}, passwords: map[Server]*fetch{}}
	return t
}

// Health returns the health of a tracked target.
func (t Target) Health() Health {
	if t.history == nil {
		return Health{}
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	health := t.history.health
	health.Unread = time.Since(t.history.unread[health.Server]) < passOver
	return health
}

// NoteCatalog records whether a call could read a server's catalog. While no server takes a login, that is the news.
func (t Target) NoteCatalog(server Server, trouble error) {
	if t.history == nil {
		return
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	if trouble == nil {
		delete(t.history.unread, server)
	} else if t.history.health.Server != (Server{}) {
		if len(t.Others) > 0 {
			trouble = fmt.Errorf("%s: %w", server, trouble)
		}
		t.history.unread[server] = time.Now()
		t.history.noteError(trouble)
	}
}

// InOrder returns the servers with first, if it is one, ahead of the others, and those last that have timed out lately.
func (t Target) InOrder(first Server) []Server {
	lately := time.Now().Add(-passOver)
	rank := func(s Server) int {
		switch {
		case t.TimedOutSince(s, lately):
			return 2
		case s != first:
			return 1
		default:
			return 0
		}
	}
	servers := t.Servers()
	slices.SortStableFunc(servers, func(a, b Server) int { return rank(a) - rank(b) })
	return servers
}

// TimedOutSince reports whether a login to a server has timed out after a time. That counts against a server
// only if there are others to turn to.
func (t Target) TimedOutSince(server Server, since time.Time) bool {
	if len(t.Others) == 0 || t.history == nil {
		return false
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	return t.history.timedOut[server].After(since)
}

func (h *history) noteTimeout(server Server) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timedOut[server] = time.Now()
}

// note records the end of an attempt to connect. One that was pinned to a server does not speak for the database.
func (t Target) note(reached Server, trouble error) {
	if t.pinned {
		return
	}
	t.history.mu.Lock()
	defer t.history.mu.Unlock()
	t.history.health.Checked, t.history.health.Server = time.Now(), reached
	if t.history.noteError(trouble); reached == (Server{}) {
		clear(t.history.unread)
	}
}

// noteError is called with mu held.
func (h *history) noteError(err error) {
	if err != nil {
		h.health.LastError, h.health.LastErrorAt = strings.Join(strings.Fields(err.Error()), " "), time.Now()
	}
}
