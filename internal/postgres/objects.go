package postgres

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
	pgclassify "github.com/selectgate/selectgate/classify/postgres"
	"github.com/selectgate/selectgate/internal/host/ascii"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A statement is a prepared statement, made by Parse or by PREPARE: the two share their names. It is
// made only from text that has passed Run.Permit.
type statement struct {
	sql string
	// encoding is the one that the server read sql in.
	encoding string
	// byPrepare is set if sql is a whole PREPARE statement.
	byPrepare bool
	// read is set if the statement is a plain read. Only those can be run by EXECUTE, since the
	// gateway has to see what any other does to the session.
	read bool
	// types are those of the parameters: as the client gave them, or as the server has since described them.
	types []uint32
	// columns are the types of the result, once the server has described it.
	columns []uint32
	// link is the connection that has the statement. It is nil for one that the gateway carries out itself.
	link *link
}

// A portal is an execution in progress, made by Bind or by DECLARE: the two share their names.
type portal struct {
	// sql is what the portal runs, and session the state in which the server read it.
	sql     string
	session pgclassify.Session
	// judged is the verdict on sql when the portal was made, with its parameters taken into account.
	judged classify.Statement
	result upstream.Result
	// depth is how many savepoints were open when it was made.
	depth int
	// declared is set for a cursor. open is set while the client has more of a portal to fetch.
	declared, open bool
	// started is set once the server has run the portal. Running it again only brings more rows.
	started bool
	// executes and fetches are what the name in an EXECUTE or a FETCH stood for when it was bound.
	executes *statement
	fetches  *portal
}

// checkPortal refuses to run a portal that no longer means what was judged and recorded. The server
// looks up the names in a COPY, an EXECUTE or a FETCH when it is run, not when it is bound.
func (c *Conn) checkPortal(p *portal) error {
	switch s := p.judged; {
	case s.Kind == classify.Fetch && c.portals[s.Name] != p.fetches,
		s.Kind == classify.Execute && !p.started && c.statements[s.Name] != p.executes,
		!p.started && c.session().SearchPath != p.session.SearchPath:
		return classify.Refuse(classify.RuleStatement,
			"search_path, or the cursor or statement that this portal names, has changed since it was bound; bind it again")
	default:
		return nil
	}
}

// maxName is where the server cuts the name of a statement or portal.
const maxName = 63

// key returns the name as the server will know it.
func key(name string) string { return name[:min(len(name), maxName)] }

// checkName refuses a name under which the server might find something else than the gateway does.
// The server converts a name to its own encoding before cutting it.
func (c *Conn) checkName(name string) error {
	const maxConverted = maxName * 2 / 3
	if strings.HasPrefix(name, ownPrefix) {
		return classify.Refuse(classify.RuleStatement, "names that begin with %q are the gateway's own; choose another", ownPrefix)
	}
	if !ascii.Is(name) && (c.Encoding() != "UTF8" || len(name) > maxConverted) {
		return classify.Refuse(classify.RuleStatement, "the name of a prepared statement or cursor must be ASCII, or at most %d bytes of UTF8", maxConverted)
	}
	return nil
}

// closeOnServer has the server close a statement or portal with the next batch. If it might read the
// name in another encoding, and so close something else, the link goes instead.
func (c *Conn) closeOnServer(kind byte, name string) {
	if ascii.Is(name) || c.inStep() && c.Encoding() == "UTF8" {
		c.link.addClose(kind, name)
	} else {
		c.Disconnect()
	}
}

// checkNew refuses a new statement or portal that has a bad name or takes the session over its limits.
// The unnamed ones take the place of their forerunners, and are not counted.
func (c *Conn) checkNew(run *upstream.Run, name, sql string) error {
	if name == "" {
		return nil
	}
	if err := c.checkName(name); err != nil {
		return err
	}
	count, size := 1, len(sql)
	for name, s := range c.statements {
		if name != "" {
			count, size = count+1, size+len(s.sql)+4*len(s.types)
		}
	}
	for name, p := range c.portals {
		if name != "" {
			count, size = count+1, size+len(p.sql)
		}
	}
	return run.CheckHeld(count, int64(size))
}

// CloseStatement forgets a prepared statement, if there is one. The server hears with the next batch.
func (c *Conn) CloseStatement(name string) {
	name = key(name)
	if s := c.statements[name]; s != nil && s.link != nil && s.link == c.link && name != "" {
		c.closeOnServer('S', name)
	}
	delete(c.statements, name)
}

// ClosePortal forgets a portal, if there is one. The server hears with the next batch.
func (c *Conn) ClosePortal(name string) {
	name = key(name)
	if p := c.portals[name]; p != nil && forwarded(p.judged.Kind) && c.link != nil && name != "" {
		c.closeOnServer('P', name)
	}
	c.tx.cut = c.tx.cut && name != ""
	c.forgetPortal(name)
}

func (c *Conn) forgetPortal(name string) {
	if p := c.portals[name]; p != nil {
		p.result.Closed = true
		delete(c.portals, name)
	}
}

// dropPortals forgets the portals made under at least depth savepoints, which the server drops by itself.
func (c *Conn) dropPortals(depth int) {
	for name, p := range c.portals {
		if p.depth >= depth {
			c.forgetPortal(name)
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
func (c *Conn) errNoPortal(name string) error {
	switch {
	case c.tx.lost:
		return errLost
	case c.tx.cut && name == "":
		return errCut
	default:
		return c.noted(proto.Errorf("34000", `portal "%s" does not exist`, name))
	}
}

func errStatementExists(name string) error {
	return proto.Errorf("42P05", `prepared statement "%s" already exists`, name)
}
