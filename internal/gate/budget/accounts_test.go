package budget

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
)

// Each token may have half of each limit, so two use it all up and one does not.
func TestATokensShareLiesInsideItsAgents(t *testing.T) {
	halved := config.Limits{
		MaxConnections: 4, MaxRunning: 4, CallsPerMinute: 4, RefusalsPerMinute: 4,
		RowsPerHour: 4, BytesPerHour: 4, TimePerHour: 4 * time.Second, LogBytesPerHour: 4, PerToken: &config.Limits{},
	}
	for key, spend := range map[string]func(*Accounts) *classify.Refusal{
		"max_connections":    (*Accounts).Connect,
		"calls_per_minute":   (*Accounts).Admit,
		"rows_per_hour":      func(s *Accounts) *classify.Refusal { return s.Take(1, 0) },
		"bytes_per_hour":     func(s *Accounts) *classify.Refusal { return s.Take(0, 1) },
		"log_bytes_per_hour": func(s *Accounts) *classify.Refusal { return s.TakeLog(1) },
		"time_per_hour": func(s *Accounts) *classify.Refusal {
			refusal := s.Check()
			if refusal == nil {
				s.SpendTime(time.Second)
			}
			return refusal
		},
		"max_running": func(s *Accounts) *classify.Refusal {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			return s.Acquire(ctx)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ledger := openLedger(t, t.TempDir(), time.Now)
			token := func(user string) *Accounts {
				s := &Accounts{}
				s.Use(ledger.Account("a", halved), ledger.TokenAccount(user, halved))
				return s
			}
			for _, user := range []string{"first", "second"} {
				repeat(2, func() { wantAllowed(t, spend(token(user))) })
				repeat(3, func() { wantRefusal(t, spend(token(user)), "this token ", "(per_token."+key+")") })
			}
			wantRefusal(t, spend(token("third")), "this agent ", "("+key+")")
			if kept := token("third").token.Usage(); kept.Connections.Used+kept.Running.Used+kept.Calls.Used > 0 {
				t.Errorf("%s: what the agent refused has cost the token %+v", key, kept)
			}
			ledger.ForgetTokens(func(user string) bool { return user != "first" })
			if wantRefusal(t, spend(token("first")), "this token "); len(ledger.accounts) != 2 {
				t.Errorf("%d accounts are kept", len(ledger.accounts))
			}
		})
	}
}
