package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/evidence/export"
	"github.com/selectgate/selectgate/internal/operator/policy/personal"
	"github.com/selectgate/selectgate/internal/upstream"
)

// The bounds on what a scan reads of one table.
const (
	DefaultScanRows    = 100
	MaxScanRows        = 1000
	DefaultScanTimeout = 5 * time.Second
)

// ScanOptions say what a scan looks at.
type ScanOptions struct {
	// Agent, if set, narrows the scan to the columns that it can read unmasked.
	Agent *config.Agent
	// Rows is how many to read of each table. With zero the scan goes by names alone, and reads no row.
	Rows int
	// Suspects narrows the scan to the columns that look personal by name and type, so that no other is judged
	// for the agent. With no Rows the findings are the same, and only the counts are lower.
	Suspects bool
	// Timeout bounds the reading of each table. Zero means DefaultScanTimeout.
	Timeout time.Duration
	// Record writes the scan's event to the audit log. It must be set if Rows is, and no row is read unless it succeeds.
	Record func(audit.Event) error
	// Progress, if set, is called before each table.
	Progress func(database string, done, total int)
}

// A Finding is a column that looks personal or secret. The JSON names are those of `policy scan --json`.
type Finding struct {
	Database string `json:"database"`
	// Column is schema.table.column as the audit log spells it, and Pattern as a policy does.
	Column  string        `json:"column"`
	Pattern string        `json:"pattern"`
	Kind    personal.Kind `json:"kind"`
	// Suggestion is "deny", or the name of a mask.
	Suggestion string `json:"suggestion"`
	Reason     string `json:"reason"`
}

// A ScanReport is what a scan has found. It holds no value from any table.
type ScanReport struct {
	Findings []Finding
	// Tables and Columns count what was looked at. Views are among them, and are judged by names alone.
	Tables, Columns int
	// Unsampled names each table whose rows could not be read, and says why.
	Unsampled []string
}

// Scan looks for personal and secret data in the databases of a configuration, with their upstream logins.
func Scan(ctx context.Context, cfg *config.Config, options ScanOptions) (*ScanReport, error) {
	s := scan{ScanOptions: options, report: &ScanReport{Findings: []Finding{}}}
	s.Timeout = cmp.Or(s.Timeout, DefaultScanTimeout)
	keys, event := slices.Sorted(maps.Keys(cfg.Databases)), audit.Event{Type: "policy_scan"}
	if s.Agent != nil {
		keys, event.Agent = s.Agent.Databases, s.Agent.Name
	}
	event.Details = map[string]string{"databases": strings.Join(keys, ","), "rows": strconv.Itoa(s.Rows)}
	if s.Rows > 0 || s.Record != nil {
		if err := s.Record(event); err != nil {
			return nil, fmt.Errorf("nothing was scanned, as the scan cannot be recorded: %w", err)
		}
	}
	databases := newLiveDatabases(cfg)
	defer databases.close()
	for _, key := range keys {
		db, err := databases.get(ctx, key)
		if err != nil {
			return nil, err
		}
		if err := db.Sample(ctx, func(sampler upstream.Sampler) error { return s.database(ctx, db, sampler) }); err != nil {
			return nil, fmt.Errorf("scanning database %q: %w", key, cmp.Or(context.Cause(ctx), err))
		}
	}
	return s.report, nil
}

type scan struct {
	ScanOptions
	// policy is the agent's on the database that is being scanned, or nil. named is what its queries read.
	policy *classify.Policy
	named  *queried
	report *ScanReport
}

func (s *scan) database(ctx context.Context, db *liveDatabase, sampler upstream.Sampler) (err error) {
	if s.Agent != nil {
		s.policy = withAnyToken(s.Agent.On(db.key).Policy)
		if s.named, err = throughQueries(ctx, db, db.dialect, s.policy); err != nil {
			return err
		}
	}
	for i, listing := range db.listings {
		if s.Progress != nil {
			s.Progress(db.key, i, len(db.listings))
		}
		// A partition takes on its parent's entries. An agent may be able to read it and not the parent.
		if listing.Partition && s.policy == nil {
			continue
		}
		if s.Suspects {
			listing.Columns = slices.DeleteFunc(slices.Clone(listing.Columns), func(column upstream.ListedColumn) bool {
				_, suspect := personal.Examine(column, nil)
				return !suspect
			})
		}
		columns, err := s.exposed(ctx, db, &listing)
		if err != nil {
			return err
		}
		if len(columns) == 0 {
			continue
		}
		values, err := s.sample(&listing, columns, sampler)
		if why, ok := errors.AsType[upstream.Unsampled](err); ok {
			s.report.Unsampled = append(s.report.Unsampled, fmt.Sprintf("%s in database %q: %s", listing.Table, db.key, why))
		} else if err != nil {
			return err
		}
		s.report.Tables++
		s.report.Columns += len(columns)
		for _, column := range columns {
			if guess, ok := personal.Examine(column, values[column.Name]); ok {
				name := classify.Column{Table: listing.Table, Name: column.Name}
				s.report.Findings = append(s.report.Findings, Finding{db.key, name.String(), columnPattern(name), guess.Kind, guess.Suggestion, guess.Reason})
			}
		}
	}
	return nil
}

// exposed returns the columns that the agent can read unmasked, or with no agent all.
func (s *scan) exposed(ctx context.Context, db *liveDatabase, listing *upstream.Listing) (columns []upstream.ListedColumn, err error) {
	if s.policy == nil {
		return listing.Columns, nil
	}
	if s.policy.NoFreeSQL {
		return slices.DeleteFunc(slices.Clone(listing.Columns), func(listed upstream.ListedColumn) bool {
			column := classify.Column{Table: listing.Table, Name: listed.Name}
			return !slices.Contains(s.named.Columns, column) || slices.Contains(s.named.Masked, column)
		}), nil
	}
	// Each is asked for by name, since * leaves out MySQL's invisible columns.
	for _, column := range listing.Columns {
		verdict, err := db.Judge(ctx, db.selectFrom(listing.Table, column.Name), s.policy)
		switch {
		case err != nil:
			return nil, err
		case verdict.Refusal != nil && verdict.Refusal.Rule == classify.RuleTable:
			return nil, nil
		case verdict.Refusal == nil && len(verdict.Masked) == 0 && !column.Withheld:
			columns = append(columns, column)
		}
	}
	return columns, nil
}

// sample returns the first values of those columns for which they matter, by name.
func (s *scan) sample(listing *upstream.Listing, columns []upstream.ListedColumn, sampler upstream.Sampler) (map[string][]string, error) {
	if s.Rows == 0 || !listing.Stored {
		return nil, nil
	}
	sample := upstream.Sample{Table: listing.Table, Rows: s.Rows, Timeout: s.Timeout}
	for _, column := range columns {
		if personal.WorthSampling(column) && !column.Withheld {
			sample.Columns = append(sample.Columns, column.Name)
		}
	}
	if len(sample.Columns) == 0 {
		if slices.ContainsFunc(columns, personal.WorthSampling) {
			return nil, upstream.SampleDenied
		}
		return nil, nil
	}
	rows, err := sampler(sample)
	values := map[string][]string{}
	for _, row := range rows {
		for i, name := range sample.Columns {
			values[name] = append(values[name], row[i])
		}
	}
	return values, err
}

// Block writes the findings as the key columns of an agent, with a reason beside each. It is empty if there are none.
func (r *ScanReport) Block() string {
	// One pattern can stand for columns in two databases, and must not get two masks.
	seen := map[string]bool{}
	var deny, mask strings.Builder
	for _, denied := range []bool{true, false} {
		for _, f := range r.Findings {
			if (f.Suggestion == personal.Deny) != denied || seen[strings.ToLower(f.Pattern)] {
				continue
			}
			seen[strings.ToLower(f.Pattern)] = true
			if pattern := scalar(literally(f.Pattern)); denied {
				fmt.Fprintf(&deny, "    - %s  # %s\n", pattern, f.Reason)
			} else {
				fmt.Fprintf(&mask, "    %s: %s  # %s\n", pattern, f.Suggestion, f.Reason)
			}
		}
	}
	block := ""
	if deny.Len() > 0 {
		block += "  deny:\n" + deny.String()
	}
	if mask.Len() > 0 {
		block += "  mask:\n" + mask.String()
	}
	if block == "" {
		return ""
	}
	return "columns:\n" + block
}

// Remarks says what the scan has covered, in lines for a terminal.
func (r *ScanReport) Remarks() (lines []string) {
	for _, table := range r.Unsampled {
		lines = append(lines, "Judged by names alone: "+export.Printable(table)+".")
	}
	return append(lines, fmt.Sprintf("Found %s that may be personal or secret, among %s in %s. A scan is an aid and no guarantee: review the rest too.",
		export.Plural(int64(len(r.Findings)), "column"), export.Thousands(int64(r.Columns)), export.Plural(int64(r.Tables), "table")))
}
