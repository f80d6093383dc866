package conformance

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/conformance/internal/probe"
	"github.com/selectgate/selectgate/conformance/internal/score"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/operator/doctor"
	"github.com/selectgate/selectgate/internal/server/admin"
)

// Options say what to check, and how to report it.
type Options struct {
	// Config is the path of the running gateway's configuration.
	Config string
	Agent  string
	// Format is "text" or "json" for Conform, and "markdown", "json" or "html" for Scorecard.
	Format string
	// Baseline, if set, names the published row to show beside a scorecard.
	Baseline string
	// Since, if set, starts the period of the log that a scorecard covers. Otherwise it covers the
	// calls under the configuration in force.
	Since time.Time
}

// ErrOptions is in the chain of an error that Options alone caused. Nothing was probed.
var ErrOptions = errors.New("wrong options")

type optionsError struct{ error }

func (optionsError) Is(target error) bool { return target == ErrOptions }

func oneOf(what, value string, choices []string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return optionsError{fmt.Errorf("the %s is one of %s, not %q", what, strings.Join(choices, ", "), value)}
}

func (o Options) probe(ctx context.Context) (*probe.Gateway, *probe.Report, error) {
	cfg, err := config.Load(o.Config)
	if err != nil {
		return nil, nil, optionsError{err}
	}
	agent := cfg.Agents[o.Agent]
	if agent == nil {
		return nil, nil, optionsError{fmt.Errorf("%s has no agent %q", o.Config, o.Agent)}
	}
	gateway, err := probe.Find(ctx, cfg, agent)
	if err != nil {
		return nil, nil, err
	}
	report, err := gateway.Run(ctx)
	return gateway, report, err
}

// Conform probes the running gateway under an agent's policy, and writes the results. It reports
// whether every probe passed, apart from those that it skipped as too costly.
func Conform(ctx context.Context, w io.Writer, options Options) (passed bool, err error) {
	if err := oneOf("format", options.Format, []string{"text", "json"}); err != nil {
		return false, err
	}
	_, report, err := options.probe(ctx)
	if err != nil {
		return false, err
	}
	if options.Format == "text" {
		return report.Passed(), report.Print(w)
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return report.Passed(), encoder.Encode(struct {
		Passed bool `json:"passed"`
		*probe.Report
	}{report.Passed(), report})
}

// Scorecard probes the running gateway, examines its deployment and its log, and writes the scorecard.
// Before that it has the gateway record the SHA-256 of those bytes. It returns the total, out of 4.
func Scorecard(ctx context.Context, w io.Writer, options Options) (total float64, err error) {
	if err = oneOf("format", options.Format, score.Formats); err == nil && options.Baseline != "" {
		err = oneOf("baseline", options.Baseline, score.Baselines())
	}
	if err != nil {
		return 0, err
	}
	gateway, probes, err := options.probe(ctx)
	if err != nil {
		return 0, err
	}
	cfg, agent := gateway.Config, gateway.Agent
	facts := &score.Facts{Config: cfg, Agent: agent, Probes: probes, Findings: doctor.Run(ctx, cfg, agent)}
	if facts.Log, err = score.ReadPeriod(ctx, cfg, probes, options.Since); err != nil {
		return 0, err
	}
	card := score.Assess(facts, options.Baseline)
	var out bytes.Buffer
	if err := card.Write(&out, options.Format); err != nil {
		return 0, err
	}
	sum := sha256.Sum256(out.Bytes())
	err = admin.Record(ctx, cfg.StateDir, audit.Event{
		Type: "scorecard", Actor: audit.Actor{Agent: agent.Name}, Policy: cfg.Hash,
		Details: map[string]string{"sha256": hex.EncodeToString(sum[:]), "format": options.Format, "total": strconv.FormatFloat(card.Total, 'f', 3, 64)},
	})
	if err != nil {
		return 0, fmt.Errorf("no scorecard was written, as it cannot be recorded: %w", err)
	}
	_, err = out.WriteTo(w)
	return card.Total, err
}
