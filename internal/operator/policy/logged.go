package policy

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/audit"
	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/named"
	"github.com/selectgate/selectgate/internal/evidence"
)

// A Doubt is a reason for which a logged call cannot be judged again.
type Doubt string

// The doubts.
const (
	doubtRedacted Doubt = "its text or its arguments were redacted in the log"
	doubtCut      Doubt = "only the start of its text was logged"
	doubtDatabase Doubt = "the configuration no longer has its database"
	doubtNames    Doubt = "its names no longer mean the tables that were logged: one is gone, or its search path, database or cursor is unknown"
	doubtLexing   Doubt = "its session's encoding or sql_mode is unknown"
	doubtToken    Doubt = "the log does not tell what its token carried"
	doubtChanged  Doubt = "the configuration that allowed it refuses it now: the catalog has changed, or its session's settings are unknown"
	doubtResults  Doubt = "it had several results, and the log has only their total size"
	doubtStopped  Doubt = "a limit that the draft raises stopped it, so the log does not tell how much it needed"
)

// A loggedCall is a call from the log, in its session. It lasts as long as its Call does.
type loggedCall struct {
	*evidence.Call
	history *history
	session *loggedSession
	// db and followers are nil if the configuration does not have the call's database.
	db        *liveDatabase
	followers *followers
	// text is what is judged in place of SQL, and allowed is any verdict that has allowed it.
	text    string
	allowed *classify.Verdict
}

// judge returns the gateway's verdict under a policy, or why there is none. The log has the tables that
// the call's names stood for, so a verdict on others shows that the session was in another state.
func (c *loggedCall) judge(ctx context.Context, policy *classify.Policy) (*classify.Verdict, Doubt, error) {
	switch {
	case c.db == nil:
		return nil, doubtDatabase, nil
	case c.Omitted > 0:
		return nil, doubtCut, nil
	case c.Redacted != "" && strings.Contains(c.SQL, "?"): // or else only parameters were
		return nil, doubtRedacted, nil
	case c.text == "":
		// SQL is a part of the record's whole line, which a kept verdict must not hold on to.
		c.text = strings.Clone(blankValues(c.SQL))
	}
	verdict, err := c.judgeInSession(ctx, policy)
	if err == nil && !c.agrees(verdict) {
		if schemas := c.schemas(verdict); len(schemas) > 0 {
			c.ownFollower().Assume(schemas)
			verdict, err = c.judgeInSession(ctx, policy)
		}
	}
	switch {
	case err != nil:
		return nil, "", err
	case verdict.Refusal != nil && verdict.Refusal.Rule == classify.RuleParse:
		return nil, doubtLexing, nil
	case !c.agrees(verdict):
		return nil, doubtNames, nil
	case verdict.Refusal != nil:
		return verdict, "", nil
	}
	c.allowed = verdict
	verdict, doubt := c.checkArguments(verdict)
	return verdict, doubt, nil
}

// checkArguments judges the values that a named query got from the driver's parameters.
func (c *loggedCall) checkArguments(verdict *classify.Verdict) (*classify.Verdict, Doubt) {
	if len(verdict.Statements) == 0 || c.Prepare {
		return verdict, ""
	}
	for _, place := range verdict.Statements[0].Arguments {
		if c.Redacted != "" {
			return nil, doubtRedacted
		}
		argument := named.Argument{Form: named.Null}
		if i := place.Param - 1; i < len(c.Params) && !c.Params[i].Null {
			argument = named.Argument{Form: named.Quoted, Text: c.Params[i].Text}
		}
		if _, refusal := named.Check(place, argument); refusal != nil {
			return &classify.Verdict{Refusal: refusal}, ""
		}
	}
	return verdict, ""
}

// judgeInSession judges the text together with those that its FETCH and EXECUTE statements stand for, as a session does.
func (c *loggedCall) judgeInSession(ctx context.Context, policy *classify.Policy) (*classify.Verdict, error) {
	follower := cmp.Or(c.session.follower, c.followers.fresh)
	verdict, err := follower.Judge(ctx, c.text, policy)
	if err != nil {
		return nil, err
	}
	for i, statement := range verdict.Statements {
		held := c.session.held[keyOf(&statement)]
		if held == nil || statement.Kind != classify.Fetch && statement.Kind != classify.Execute {
			continue
		}
		inner, err := follower.Judge(ctx, held.sql, policy)
		if err != nil || inner.Refusal != nil {
			return inner, err
		}
		both := *verdict
		both.Include(inner)
		both.Statements = slices.Clone(both.Statements)
		both.Statements[i].CatalogOnly = inner.Statements[0].CatalogOnly
		verdict = &both
	}
	return verdict, nil
}

// agrees reports whether a verdict is on the tables that were logged. A refusal may have stopped short of some.
func (c *loggedCall) agrees(verdict *classify.Verdict) bool {
	judged := spelt(verdict.Tables)
	return len(lacking(c.Tables, judged)) == 0 || verdict.Refusal != nil && len(lacking(judged, c.Tables)) == 0
}

// spelt writes names as the log does.
func spelt[T interface{ String() string }](items []T) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = item.String()
	}
	return names
}

// lacking returns the names that others does not have.
func lacking(names, others []string) []string {
	if len(names) == 0 || slices.Equal(names, others) {
		return nil
	}
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(others, name)
		return found
	})
}

// schemas returns those of the logged tables, with the ones first that the verdict has missed.
func (c *loggedCall) schemas(verdict *classify.Verdict) (schemas []string) {
	missed := c.liveTables(lacking(c.Tables, spelt(verdict.Tables)))
	if len(missed) == 0 {
		return nil
	}
	for _, table := range slices.Concat(missed, c.liveTables(c.Tables)) {
		if !slices.Contains(schemas, table.Schema) {
			schemas = append(schemas, table.Schema)
		}
	}
	return schemas
}

// liveTables returns those of the log's names that the database has.
func (c *loggedCall) liveTables(names []string) (tables []classify.Table) {
	for _, name := range names {
		for _, table := range c.db.tables[strings.ToLower(name)] {
			if table.String() == name || c.db.isSystem(table) {
				tables = append(tables, table)
			}
		}
	}
	return tables
}

// hopeless reports whether the call named a table that does not exist, and failed. No policy changes that.
func (c *loggedCall) hopeless() bool {
	return c.Outcome == string(audit.Failed) && c.db != nil && len(c.liveTables(c.Tables)) < len(c.Tables)
}

// standIns returns a query for each table that the call read, for when its own text cannot be judged.
// With columns, each names those that were logged, if any were. A named query stands for itself.
func (c *loggedCall) standIns(columns bool) (queries []string) {
	if c.db == nil {
		return nil
	}
	if c.Query != "" {
		for _, name := range c.queries() {
			if query := c.history.cfg.Queries[name]; query != nil {
				queries = append(queries, callOf(query, c.db.dialect))
			}
		}
		return queries
	}
	for _, table := range c.liveTables(c.Tables) {
		var read []string
		if listing := c.db.listed[table]; columns && listing != nil {
			for _, column := range listing.Columns {
				if slices.Contains(c.Columns, classify.Column{Table: table, Name: column.Name}.String()) {
					read = append(read, column.Name)
				}
			}
		}
		queries = append(queries, c.db.selectFrom(table, read...))
	}
	return queries
}

// queries returns the named queries that the call ran.
func (c *loggedCall) queries() []string {
	return strings.FieldsFunc(c.Query, func(r rune) bool { return r == ',' || r == ' ' })
}

// presumed returns a verdict to count a call by whose text cannot be judged.
func (c *loggedCall) presumed() *classify.Verdict {
	ofUser := func(table classify.Table) bool { return !c.db.isSystem(table) }
	catalogOnly := c.db != nil && len(c.Tables) > 0 && !slices.ContainsFunc(c.liveTables(c.Tables), ofUser)
	return &classify.Verdict{Statements: []classify.Statement{{Kind: classify.Read, CatalogOnly: catalogOnly}}}
}

// result returns how large the call's result had grown, with what its cursor gave before. rows is zero
// for a result from the catalogs alone.
func (c *loggedCall) result(verdict *classify.Verdict) (rows, bytes int64) {
	rows, bytes = c.chargedRows(verdict), c.Bytes
	if len(verdict.Statements) == 1 && verdict.Statements[0].Kind == classify.Fetch {
		if cursor := c.session.held[keyOf(&verdict.Statements[0])]; cursor != nil {
			bytes += cursor.bytes
			if rows > 0 {
				rows += cursor.rows
			}
		}
	}
	return rows, bytes
}

func (c *loggedCall) chargedRows(verdict *classify.Verdict) int64 {
	if !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool { return yieldsRows(s) && !s.CatalogOnly }) {
		return 0
	}
	return c.Rows
}

func yieldsRows(s classify.Statement) bool {
	return s.Kind == classify.Read || s.Kind == classify.Fetch || s.Kind == classify.Execute || s.Kind == classify.SetConfig
}

// cost returns what the call drew on its agent's budgets.
func (c *loggedCall) cost(verdict *classify.Verdict) spending {
	// A ping, and the end of a transaction, are free.
	free := []classify.Kind{classify.Empty, classify.Commit, classify.Rollback, classify.RollbackTo, classify.Release, classify.Deallocate, classify.KillQuery}
	if c.Prepare || !slices.ContainsFunc(verdict.Statements, func(s classify.Statement) bool { return !slices.Contains(free, s.Kind) }) {
		return spending{}
	}
	return spending{1, c.chargedRows(verdict), c.Bytes, int64(c.Duration)}
}

// size is what max_statement_bytes bounds. Parameters count as the log has them, which is as text.
func (c *loggedCall) size() int64 {
	size := int64(len(c.SQL)) + c.Omitted
	for _, param := range c.Params {
		size += int64(len(param.Text))
	}
	return size
}
