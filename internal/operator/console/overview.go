package console

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/operator/doctor"
)

// A part is something whose health the overview shows.
type part struct{ Name, Tone, State, Detail string }

type overviewPage struct {
	Parts   []part
	Well    bool
	Periods []period
	Trend   trend
}

func (c *Console) overview(v *visit) (any, error) {
	page := overviewPage{Periods: periods, Trend: c.activity.trend(v.Form.Get("since"))}
	status := cmp.Or(v.Status, &gate.Status{})
	page.Parts = append(page.Parts, gatewayPart(v))
	for _, db := range status.Databases {
		detail := string(db.Dialect) + " at " + db.Host
		if db.State != "up" {
			detail = cmp.Or(db.LastError, "No login has ended yet.")
		} else if db.Silent {
			db.State, detail = "silent", "No answer yet. It was up at "+db.Checked.Format(time.RFC3339)+"."
		}
		page.Parts = append(page.Parts, part{"Database " + db.Name, tones[db.State], db.State, detail})
	}
	findings := doctor.Glance(c.StateDir, time.Now())
	page.Parts = append(page.Parts, c.logPart(status, findings))
	page.Well = !slices.ContainsFunc(page.Parts, func(p part) bool { return p.Tone != "good" }) &&
		!slices.ContainsFunc(status.Agents, func(a gate.AgentStatus) bool { return a.State != "active" && a.State != "revoked" })

	shipping := part{"Shipping", "", "off", "The log is on this host only."}
	if finding, on := findings.Find(doctor.Shipping); on {
		shipping = partOf("Shipping", "on", finding)
		page.Well = page.Well && shipping.Tone == "good"
	}
	page.Parts = append(page.Parts, shipping)
	return page, nil
}

func gatewayPart(v *visit) part {
	switch {
	case v.Stopped:
		return part{"Gateway", "warn", "stopped", "No agent can connect."}
	case v.Status == nil:
		return part{"Gateway", "bad", "no answer", v.Silent}
	case v.Status.Halted:
		return part{"Gateway", "bad", "halted", "Every call is refused."}
	case len(v.Status.Problems) > 0:
		return part{"Gateway", "bad", "problem", v.Status.Problems[0]}
	case len(v.Status.Gateways) > 1:
		return part{"Gateway", "good", "running", fmt.Sprintf("One of a fleet of %d. The charts are of its own log.", len(v.Status.Gateways))}
	}
	return part{"Gateway", "good", "running", "Policy " + logfile.Start(v.Status.Policy, 12)}
}

func (c *Console) logPart(status *gate.Status, findings doctor.Report) part {
	const name = "Audit log"
	if i := slices.IndexFunc(status.Problems, func(problem string) bool { return strings.Contains(problem, "audit log cannot") }); i >= 0 {
		return part{name, "bad", "failing", status.Problems[i]}
	}
	_, checkpoint, err := c.checkpoint()
	switch space, _ := findings.Find(doctor.Space); {
	case errors.Is(err, logfile.ErrNoLog):
		return part{name, "", "none yet", "A gateway begins it at its first start."}
	case err != nil:
		return part{name, "bad", "problem", err.Error()}
	case space.Severity != doctor.OK:
		return partOf(name, "", space)
	}
	return part{name, "good", "signed", "Last at " + checkpoint.Time.UTC().Format(time.DateTime)}
}

// partOf shows a finding of doctor. well is its state if there is nothing to mend.
func partOf(name, well string, finding doctor.Finding) part {
	state := string(finding.Severity)
	p := part{name, tones[state], state, strings.Join(append([]string{finding.Summary}, finding.Details...), "; ")}
	if p.Tone == "good" {
		p.State = well
	}
	return p
}
