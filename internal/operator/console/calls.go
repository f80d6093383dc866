package console

import (
	"errors"
	"math"
	"strconv"

	"github.com/selectgate/selectgate/internal/evidence"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/operator/policy/remedy"
)

const (
	pageRows   = 50
	neighbours = 5
	// maxShownBytes bounds one call's text, which can have 16 MiB.
	maxShownBytes = 256 << 10
)

// scan prepares a pass over the calls that the visit's filter selects.
func (c *Console) scan(v *visit) (*logfile.Snapshot, evidence.Scan, error) {
	filter, err := v.Form.filter(false)
	if err != nil {
		return nil, evidence.Scan{}, err
	}
	snapshot, err := logfile.Snap(c.StateDir)
	return snapshot, evidence.Scan{Filter: filter, Progress: v.progress}, err
}

// A callList is what the template "list" shows.
type callList struct {
	Calls []evidence.Call
	// Current is the id of the call that the page is about.
	Current string
}

type callsPage struct {
	callList
	// Older is the record before which the next page begins, or empty.
	Older  string
	Damage *logfile.Damage
}

func (c *Console) calls(v *visit) (any, error) {
	snapshot, scan, err := c.scan(v)
	if err != nil {
		return nil, err
	}
	var page callsPage
	if v.Form.Get("sort") == "slowest" {
		var log logfile.Summary
		page.Calls, log, err = export.Slowest(v.ctx, snapshot, scan, pageRows)
		page.Damage = log.Damage
		return page, err
	}
	before := int64(math.MaxInt64)
	if v.Form.Any("before") {
		if before, err = strconv.ParseInt(v.Form.Get("before"), 10, 64); err != nil {
			return nil, badInput{errors.New("before is the number of a record")}
		}
	}
	if page.Calls, err = export.Latest(v.ctx, snapshot, scan, before, pageRows+1); len(page.Calls) > pageRows {
		page.Calls, page.Older = page.Calls[:pageRows], strconv.FormatInt(page.Calls[pageRows-1].Seq, 10)
	}
	return page, err
}

type callPage struct {
	evidence.Call
	// InForce is the agent's policy as YAML, or empty if the log has only its hash.
	InForce string
	Others  callList
	Damage  *logfile.Damage
}

func (c *Console) call(v *visit) (any, error) {
	id, err := export.ParseCallID(v.Form.Get("id"))
	if err != nil {
		return nil, badInput{err}
	}
	snapshot, err := logfile.Snap(c.StateDir)
	if err != nil {
		return nil, err
	}
	call, inForce, log, err := evidence.FindCall(v.ctx, snapshot, id, v.progress)
	if err != nil {
		return nil, err
	} else if call == nil {
		return nil, export.NotInLog("the call "+id.String(), &log)
	}
	page := callPage{Call: *call, Damage: log.Damage, Others: callList{Current: call.Call}}
	page.SQL = logfile.Start(call.SQL, maxShownBytes)
	page.Omitted += int64(len(call.SQL) - len(page.SQL))
	if inForce != nil {
		page.InForce = export.PolicyText(inForce)
	}
	page.Others.Calls, err = export.Around(v.ctx, snapshot, call, neighbours, v.progress)
	return page, err
}

type refusalsPage struct {
	Groups      []refusalGroup
	Calls, More int64
	// NoConfig says why there are no remedies.
	NoConfig string
	Damage   *logfile.Damage
}

type refusalGroup struct {
	*export.Refusal
	Remedy *remedy.Remedy
}

func (c *Console) refusals(v *visit) (any, error) {
	if !v.Form.Any("since", "until") {
		v.Form["since"] = []string{"24h"}
	}
	snapshot, scan, err := c.scan(v)
	if err != nil {
		return nil, err
	}
	refusals, log, err := export.Refusals(v.ctx, snapshot, scan)
	if err != nil {
		return nil, err
	}
	page := refusalsPage{Damage: log.Damage}
	for _, refusal := range refusals {
		page.Calls += refusal.Calls
	}
	cfg, err := c.Config()
	if err != nil {
		page.NoConfig = err.Error()
	}
	refusals, page.More = first(refusals, pageRows)
	for _, refusal := range refusals {
		group := refusalGroup{Refusal: refusal}
		if cfg != nil {
			group.Remedy = remedy.For(cfg, &refusal.Latest)
		}
		page.Groups = append(page.Groups, group)
	}
	return page, nil
}
