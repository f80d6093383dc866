package evidence

import (
	"context"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/selectgate/selectgate/internal/evidence/logfile"
	"github.com/selectgate/selectgate/internal/evidence/policy"
)

// FindCall returns the call with an id, or nil, and its agent's policy as it was in force.
func FindCall(ctx context.Context, snapshot *logfile.Snapshot, id ulid.ULID, progress func(done, total int64)) (found *Call, inForce policy.Policy, log logfile.Summary, err error) {
	scan := Scan{
		Filter: Filter{Calls: []string{id.String()}, Prepares: true}, Policies: Policies{}, Progress: progress,
		Call: func(call *Call) error { found = new(*call); return nil },
	}
	// The id tells when the call began, unless the clock has stepped since.
	scan.Filter.Since = id.Timestamp().Add(-time.Minute)
	log, err = scan.Run(ctx, snapshot)
	if err == nil && found == nil {
		scan.Filter.Since = time.Time{}
		log, err = scan.Run(ctx, snapshot)
	}
	if err != nil || found == nil {
		return nil, nil, log, err
	}
	return found, scan.Policies[found.Policy].Only([]string{found.Agent}), log, nil
}
