package session

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A Statement is a prepared statement, made by Parse or by PREPARE: the two share their names. A link
// prepares it whenever it is used and the link does not have it.
type Statement struct {
	Name string
	// ByPrepare is set if the text is a whole PREPARE statement.
	ByPrepare bool
	// Types are those of the parameters: as the client gave them, or as the server has since described them.
	Types []uint32
	// Columns are the types of the result, once the server has described it.
	Columns []uint32
	// Closed tells a link that the client has no more use for the statement.
	Closed bool

	sql      string
	recorded upstream.Recorded
	// encoding is the one that sql came in.
	encoding string
	// read is set if the statement is a plain read. Only those can be run by EXECUTE, since the
	// gateway has to see what any other does to the session.
	read bool
}

// A Portal is an execution in progress, made by Bind or by DECLARE: the two share their names.
type Portal struct {
	// sql is what the portal runs, and state is that in which the server read it.
	sql   string
	state pgclassify.Session
	// judged is the verdict on sql when the portal was made, with its parameters taken into account.
	judged classify.Statement
	result upstream.Result
	// depth is how many savepoints were open when it was made.
	depth int
	// declared is set for a cursor. open is set while the client has more of a portal to fetch.
	declared, open bool
	// started is set once the server has run the portal. Running it again only brings more rows.
	started bool
	// binary is set if its first column was asked for in that format.
	binary bool
	// hold is set for a cursor that has outlived its transaction.
	hold *Hold
	// executes and fetches are what the name in an EXECUTE or a FETCH stood for when it was bound.
	executes *Statement
	fetches  *Portal
}

// checkPortal refuses to run a portal that no longer means what was judged and recorded. The server
// looks up the names in a COPY, an EXECUTE or a FETCH when it is run, not when it is bound.
func (s *Session) checkPortal(p *Portal) error {
	switch judged := p.judged; {
	case judged.Kind == classify.Fetch && s.portals[judged.Name] != p.fetches,
		judged.Kind == classify.Execute && !p.started && s.statements[judged.Name] != p.executes,
		!p.started && s.tx.now[SearchPath].text != p.state.SearchPath:
		return classify.Refuse(classify.RuleStatement,
			"search_path, or the cursor or statement that this portal names, has changed since it was bound; bind it again")
	default:
		return nil
	}
}

const (
	// OwnPrefix begins the names of the gateway's own statements and portals.
	OwnPrefix = "selectgate:"
	// maxName is where the server cuts the name of a statement or portal.
	maxName = 63
)

// key returns the name as the server will know it.
func key(name string) string { return name[:min(len(name), maxName)] }

// checkName refuses a name under which the server might find something else than the gateway does.
// The server converts a name to its own encoding before cutting it.
func (s *Session) checkName(name string) error {
	const maxConverted = maxName * 2 / 3
	if strings.HasPrefix(name, OwnPrefix) {
		return classify.Refuse(classify.RuleStatement, "names that begin with %q are the gateway's own; choose another", OwnPrefix)
	}
	if !ascii.Is(name) && (s.Encoding() != "UTF8" || len(name) > maxConverted) {
		return classify.Refuse(classify.RuleStatement, "the name of a prepared statement or cursor must be ASCII, or at most %d bytes of UTF8", maxConverted)
	}
	return nil
}

// checkNew refuses a new statement or portal that has a bad name or takes the session over its limits.
// The unnamed ones take the place of their forerunners, and are not counted.
func (s *Session) checkNew(gate upstream.Gate, name, sql string) error {
	if name == "" {
		return nil
	}
	if err := s.checkName(name); err != nil {
		return err
	}
	count, size := 1, len(sql)
	for name, held := range s.statements {
		if name != "" {
			count, size = count+1, size+len(held.sql)+4*len(held.Types)
		}
	}
	for name, p := range s.portals {
		if name != "" {
			count, size = count+1, size+len(p.sql)
		}
	}
	return gate.CheckHeld(count, int64(size))
}

// CloseStatement forgets a prepared statement, if there is one. The server hears with the next statement.
func (s *Session) CloseStatement(name string) {
	name = key(name)
	if held := s.statements[name]; held != nil && name != "" {
		held.Closed = true
		s.closes++
	}
	delete(s.statements, name)
}

// ClosePortal forgets a portal, if there is one. The server hears with the next statement.
func (s *Session) ClosePortal(name string) {
	name = key(name)
	if p := s.portals[name]; p != nil && Forwarded(&p.judged) && name != "" && p.hold == nil && (p.fetches == nil || p.fetches.hold == nil) {
		s.tx.closedPortals = append(s.tx.closedPortals, name)
	}
	s.tx.cut = s.tx.cut && name != ""
	s.forgetPortal(name)
}

func (s *Session) forgetPortal(name string) {
	if p := s.portals[name]; p != nil {
		p.result.Closed = true
		delete(s.portals, name)
	}
}

// dropPortals forgets the portals made under at least depth savepoints, which the server drops by itself.
func (s *Session) dropPortals(depth int) {
	for name, p := range s.portals {
		if p.depth >= depth && p.hold == nil {
			s.forgetPortal(name)
		}
	}
}

func errNoStatement(name string) error {
	if name == "" {
		return proto.Errorf("26000", "unnamed prepared statement does not exist")
	}
	return proto.Errorf("26000", `prepared statement "%s" does not exist`, name)
}

// errNoPortal gives the error for a portal that the session does not have, or no longer has.
func (s *Session) errNoPortal(name string) error {
	switch {
	case s.tx.lost != nil:
		return s.tx.lost
	case s.tx.cut && name == "":
		return errCut
	default:
		return s.Fail(proto.Errorf("34000", `portal "%s" does not exist`, name))
	}
}

func errStatementExists(name string) error {
	return proto.Errorf("42P05", `prepared statement "%s" already exists`, name)
}
