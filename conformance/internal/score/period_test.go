package score

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/internal/config"
)

// writeLog returns the configuration of a gateway whose log holds what write puts there.
func writeLog(t *testing.T, options audit.Options, write func(*audit.Log)) *config.Config {
	t.Helper()
	cfg := &config.Config{StateDir: t.TempDir(), Agents: map[string]*config.Agent{"wren": {Name: "wren", Principal: "analytics"}}}
	addToLog(t, cfg, options, write)
	return cfg
}

func addToLog(t *testing.T, cfg *config.Config, options audit.Options, write func(*audit.Log)) {
	t.Helper()
	log, err := audit.Open(cfg.StateDir, options)
	if err != nil {
		t.Fatal(err)
	}
	write(log)
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
}

func readPeriod(t *testing.T, cfg *config.Config, since time.Time) Period {
	t.Helper()
	period, err := ReadPeriod(t.Context(), cfg, &probe.Report{Agent: "wren", Policy: "now"}, since)
	if err != nil || !period.Verified {
		t.Fatalf("%v, in %+v", err, period)
	}
	return period
}

func TestOnlyATokensOwnPrincipalCounts(t *testing.T) {
	for name, c := range map[string]struct {
		user, principal string
		bare            bool // the log has the token's making, with no principal
		want            int64
	}{
		"a token for a user":                {user: "wren-1", principal: "ann"},
		"a name in another script":          {user: "wren-1", principal: "李"},
		"the password":                      {user: "wren", principal: "an earlier label", want: 1},
		"a token with an earlier label":     {user: "wren-1", principal: "an earlier label", bare: true, want: 1},
		"another gateway's, with the label": {user: "wren-1", principal: "analytics", want: 1},
		"a placeholder":                     {user: "wren-1", principal: " - ", want: 1},
	} {
		cfg := writeLog(t, audit.Options{}, func(log *audit.Log) {
			actor, user := audit.Actor{Session: "s", Agent: "wren", Principal: c.principal}, map[string]string{"user": c.user}
			if c.bare {
				_ = log.Event(audit.Event{Type: "token", Actor: audit.Actor{Agent: "wren"}, Details: user})
			}
			_ = log.Event(audit.Event{Type: "login", Actor: actor, Details: user})
			_, _ = log.Intend(audit.Intent{Actor: actor, Policy: "now", Rule: "write"})
		})
		if period := readPeriod(t, cfg, time.Time{}); period.Calls != 1 || period.NoTokenPrincipal.Count != c.want {
			t.Errorf("%s: %+v", name, period)
		}
	}
}

func TestAPeriodThatRetentionHasCutIsNotWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		began := time.Now()
		options := audit.Options{Retention: 2 * day}
		cfg := writeLog(t, options, func(log *audit.Log) { _ = log.Event(audit.Event{Type: "start", Policy: "now"}) })
		for range 5 {
			time.Sleep(day) // with the log closed, or its upkeep would run a million times
			addToLog(t, cfg, options, func(log *audit.Log) {
				time.Sleep(time.Minute)
				_, _ = log.Intend(audit.Intent{Actor: audit.Actor{Agent: "wren"}, Policy: "now", Rule: "write"})
				time.Sleep(2 * time.Minute)
			})
		}
		for since, want := range map[time.Time]bool{{}: false, began: false, time.Now().Add(-day): true} {
			if period := readPeriod(t, cfg, since); period.Whole != want {
				t.Errorf("since %v: %+v", since, period)
			}
		}
	})
}
