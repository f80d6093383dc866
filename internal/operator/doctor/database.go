package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/selectgate/selectgate/internal/config"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/operator/grants"
	"github.com/selectgate/selectgate/internal/upstream"
	"github.com/selectgate/selectgate/internal/upstream/inspect"
)

// The checks on a database that others cite. Each upstream.Reach is one too.
const (
	Reachable = "reachable"
	Timeout   = "timeout"
)

// inspectionTimeout bounds all the questions to one database.
const inspectionTimeout = 90 * time.Second

// An exam is one inspected database.
type exam struct {
	*upstream.Inspection
	name   string
	target dsn.Target
	// agent is the one that fixes name.
	agent string
	// limits are those of the agent with the longest timeout, which the login must leave room for.
	limits config.Limits
}

func examineDatabase(ctx context.Context, cfg *config.Config, name string, only *config.Agent) Report {
	e := exam{name: name, target: cfg.Databases[name], limits: cfg.Limits}
	for _, key := range slices.Sorted(maps.Keys(cfg.Agents)) {
		if agent := cfg.Agents[key]; slices.Contains(agent.Databases, name) && (e.agent == "" || agent.Limits.StatementTimeout > e.limits.StatementTimeout) {
			e.agent, e.limits = key, agent.Limits
		}
	}
	if only != nil {
		e.agent = only.Name
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionTimeout)
	defer cancel()
	db := inspect.Open(e.target)
	defer db.Close()
	var err error
	if e.Inspection, err = db.Inspect(ctx); err != nil {
		return Report{{
			ID: e.id(Reachable), Severity: Problem, Summary: "the database could not be inspected, so nothing is known about its login",
			Details: []string{strings.Join(strings.Fields(err.Error()), " ")},
			Fix:     fmt.Sprintf("Check that the server runs and admits this machine, and check the address, user, password and sslmode under databases.%s.", name),
		}}
	}
	report := Report{passed(e.id(Reachable), "logged in as %s", e.Login), e.checkTLS(), e.checkVersion()}
	if len(e.target.Others) > 0 {
		report = append(report, e.checkHosts(ctx))
	}
	for _, harm := range harms {
		report = append(report, e.checkHarm(harm))
	}
	report = append(report, e.checkTimeout(), e.checkHidden())
	if e.Product == upstream.PostgreSQL {
		report = append(report, e.checkBounds(), e.checkSecrets())
	} else {
		report = append(report, e.checkQuota())
	}
	if only != nil {
		report = append(report, e.checkClosed(ctx, db, only))
	}
	return report
}

func (e *exam) id(check string) string { return OfDatabase(e.name, check) }

func (e *exam) newLogin() string {
	agent := "NAME"
	if e.agent != "" {
		agent = ShellWord(e.agent)
	}
	return fmt.Sprintf("Give databases.%s the login that `selectgate grants --agent %s` prints", e.name, agent)
}

// privileged reports whether the login can write or administer. Then it probably has other work to
// do, such as migrations, which a limit on it would break.
func (e *exam) privileged() bool {
	return slices.ContainsFunc(e.Powers, func(p upstream.Power) bool { return p.Reach == upstream.Writes || p.Reach == upstream.Administers })
}

// checkHosts logs in to each host, since the other checks see only the first that answers.
func (e *exam) checkHosts(ctx context.Context) Finding {
	finding := passed(e.id("hosts"), "each of its %d hosts takes the login", len(e.target.Servers()))
	for _, server := range e.target.Servers() {
		if err := inspect.Ping(ctx, e.target.At(server)); err != nil {
			finding.Severity, finding.Summary, finding.Fix = Warning, "a failover to these hosts would fail", "Mend them, or take them out of the DSN."
			finding.Details = append(finding.Details, server.String()+": "+strings.Join(strings.Fields(err.Error()), " "))
		}
	}
	return finding
}

func (e *exam) checkTLS() Finding {
	finding := Finding{ID: e.id("tls"), Fix: "Give the server a certificate, and put sslmode=verify-full in the DSN, with sslrootcert=FILE for a private authority."}
	switch {
	case e.Encrypted && strings.HasPrefix(e.target.TLS.Mode, "verify-"):
		return passed(finding.ID, "the connection is encrypted, and the certificate is checked (%s)", e.target.TLS.Mode)
	case e.target.Local():
		return passed(finding.ID, "the connection stays on this machine (encrypted: %t)", e.Encrypted)
	case e.Encrypted:
		finding.Severity, finding.Summary = Warning, "the connection is encrypted, but any server's certificate is accepted"
	default:
		finding.Severity, finding.Summary = Problem, "the connection crosses the network without encryption"
	}
	return finding
}

// tested holds the oldest and the newest release that the test suite runs against.
var tested = map[upstream.Product]struct {
	oldest, newest []int
	words          string
}{
	upstream.PostgreSQL: {[]int{14, 0}, []int{18, 999}, "14 to 18"},
	upstream.MySQL:      {[]int{8, 0}, []int{9, 999}, "8.0 to 9"},
	upstream.MariaDB:    {[]int{10, 11}, []int{10, 11}, "10.11"},
}

func (e *exam) checkVersion() Finding {
	known, version := tested[e.Product], []int{e.Major, e.Minor}
	finding := passed(e.id("version"), "%s %s", e.Product, e.Version)
	switch {
	case slices.Compare(version, known.oldest) < 0:
		finding.Severity, finding.Fix = Warning, "Upgrade the server. Until then, check the gateway on it with `selectgate conform`."
	case slices.Compare(version, known.newest) > 0:
		finding.Severity, finding.Fix = Note, "Check the gateway on it with `selectgate conform`. Syntax that is new in it may be refused."
	default:
		return finding
	}
	finding.Summary += ", and selectgate is tested on " + known.words
	return finding
}

// A harm is an upstream.Reach as a finding.
type harm struct {
	reach    upstream.Reach
	severity Severity
	words    string
}

var harms = []harm{
	{upstream.Writes, Problem, "change data or schema"},
	{upstream.Administers, Problem, "administer the server"},
	{upstream.Files, Problem, "use the server's files"},
	{upstream.Programs, Problem, "run programs on the server"},
	{upstream.OtherServers, Warning, "reach other servers"},
	{upstream.OtherDatabases, Warning, "use other databases"},
}

func (e *exam) checkHarm(h harm) Finding {
	finding := Finding{ID: e.id(string(h.reach)), Severity: h.severity, Summary: "if the gateway failed, the login could " + h.words}
	revocable := true
	for _, power := range e.Powers {
		if power.Reach != h.reach {
			continue
		}
		finding.Details = append(finding.Details, "it "+power.What)
		if revocable = revocable && power.Revoke != ""; power.Revoke != "" {
			finding.SQL = append(finding.SQL, power.Revoke)
		}
	}
	slices.Sort(finding.SQL)
	finding.Details, finding.SQL = slices.Compact(finding.Details), slices.Compact(finding.SQL)
	switch {
	case finding.Details == nil && h.reach == upstream.OtherDatabases && e.Doors != nil:
		return Finding{
			ID: finding.ID, Severity: Note, Summary: "other databases admit the login, though it can use no table in them", Details: e.Doors,
			Fix: fmt.Sprintf("In pg_hba.conf, admit %s to this database only.", e.Login),
		}
	case finding.Details == nil:
		return passed(finding.ID, "the login cannot %s", h.words)
	case revocable:
		finding.Fix = "Take these privileges away. What is revoked from PUBLIC must be granted again to those who need it."
	case h.reach == upstream.OtherDatabases && e.Product == upstream.PostgreSQL && !e.privileged():
		finding.Fix = e.newLogin() + ", and in pg_hba.conf admit it to this database only."
	default:
		finding.Fix, finding.SQL = e.newLogin()+".", nil
	}
	return finding
}

func (e *exam) checkTimeout() Finding {
	if e.Timeout > 0 {
		return passed(e.id(Timeout), "without the gateway, the server stops the login's statements after %v", e.Timeout)
	}
	finding := Finding{
		ID: e.id(Timeout), Severity: Warning, Summary: "without the gateway, the login's statements have no time limit",
		Fix: "Put a timeout on the login itself.", SQL: []string{grants.TimeoutSQL(e.Product, e.Login, e.limits)},
	}
	if e.Product == upstream.MySQL {
		finding.Fix = "MySQL has no timeout for one login. Set the global max_execution_time, which limits every user's SELECT " +
			"(so allow for reports and dumps), or set it for this login in init_connect."
	} else if e.privileged() {
		finding.Fix, finding.SQL = e.newLogin()+".", nil
	}
	return finding
}

func (e *exam) checkBounds() Finding {
	if e.Unbounded == nil {
		return passed(e.id("bounds"), "the login has a lock_timeout and a temp_file_limit")
	}
	finding := Finding{
		ID: e.id("bounds"), Severity: Warning, Summary: "the login has no " + strings.Join(e.Unbounded, " and no "),
		Fix: "Bound how long a read may queue for a lock, and how much disk a sort may fill.",
	}
	if e.privileged() {
		finding.Fix = e.newLogin() + "."
		return finding
	}
	for _, setting := range e.Unbounded {
		finding.SQL = append(finding.SQL, grants.BoundSQL(e.Login, setting))
	}
	return finding
}

func (e *exam) checkHidden() Finding {
	if e.Hidden == nil {
		return passed(e.id("hidden"), "nothing that the login can see hides a call that the gateway would refuse")
	}
	finding := Finding{
		ID: e.id("hidden"), Severity: Warning, Details: e.Hidden,
		Summary: "these can run code that does not show in a statement's text; the rollback undoes its writes, but not locks, files or connections",
		Fix:     "Read each one, and put views that the agent should not use in tables.deny.",
	}
	if e.Product == upstream.PostgreSQL {
		finding.Fix += " To close the others, REVOKE EXECUTE ON FUNCTION ... FROM PUBLIC, and grant it to those who need it."
	}
	return finding
}

func (e *exam) checkSecrets() Finding {
	if e.Secrets == nil {
		return passed(e.id("secrets"), "no setting that may hold a credential is open to agents")
	}
	return Finding{
		ID: e.id("secrets"), Severity: Warning, Summary: "agents can read settings that may hold a credential", Details: e.Secrets,
		Fix: e.newLogin() + "; it is no superuser and lacks pg_read_all_settings.",
	}
}
