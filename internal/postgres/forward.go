package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// forward has the server do a job, and relays its answer.
func (c *Conn) forward(j *job) error {
	if err := c.clear(j); err != nil {
		return err
	}
	r := &relay{conn: c, job: j, link: c.link, execute: j.messages.Execute}
	if j.judged.Kind == classify.Fetch && r.execute {
		r.cursor = c.cursorOf(j)
	}
	if overflow := r.result().Overflow; overflow != nil && r.execute {
		// The cursor or portal has hit its cap before. It can still be described, but not run.
		if j.run.Meter.Truncate(r.result()) == nil {
			return overflow
		}
		r.execute = false
	}
	// After set_config the transaction has to stay, for the server to report the setting as it was made.
	x := exchange{ends: j.messages.Last && !c.tx.block && j.judged.Kind != classify.SetConfig, send: r.send, read: r.read}
	err := c.exchange(j.run, &x)
	if refusal, ok := errors.AsType[*classify.Refusal](err); ok {
		r.abandon(refusal.Rule)
	} else if errors.Is(err, upstream.ErrCancelled) { // ROLLBACK TO can bring the transaction back
		r.abandon(classify.RuleTimeout)
	}
	if x.completed && r.execute && x.ends && j.judged.Kind == classify.Declare && j.offset == 0 {
		// The server saw the gateway's transaction block, where the client has none.
		return proto.Errorf("25P01", "DECLARE CURSOR can only be used in transaction blocks")
	}
	if x.completed && r.execute && (j.portal == nil || !j.portal.started) {
		c.applyEffect(j)
		if j.portal != nil {
			j.portal.started = true
		}
	}
	if err == nil {
		err = c.checkLexing()
	}
	return r.conclude(err)
}

// clear takes the steps that must come before a job is sent, and says if it must not be.
func (c *Conn) clear(j *job) error {
	if commits(j.SQL()) {
		return errCommits
	}
	if err := c.connect(j.run); err != nil {
		return err
	}
	if j.portal != nil && j.portal.result.Closed { // it has gone with the server's transaction since it was looked up
		return c.errNoPortal(j.messages.Portal)
	}
	if err := c.checkLexing(); err != nil {
		return err
	}
	if err := c.readyObjects(j); err != nil {
		return err
	}
	return c.checkCost(j)
}

// cursorOf returns the cursor that a FETCH reads.
func (c *Conn) cursorOf(j *job) *portal {
	if cursor := c.portals[j.judged.Name]; cursor != nil {
		return cursor
	}
	// One that an allowed function has opened. If there is none, the server says so.
	cursor := &portal{judged: classify.Statement{Kind: classify.Read}, depth: len(c.tx.savepoints), declared: true, started: true}
	c.portals[j.judged.Name] = cursor
	if j.portal != nil {
		j.portal.fetches = cursor
	}
	return cursor
}

// readyObjects checks what the statement is about to create, and has the server prepare again what
// it is about to use, if that was prepared on an earlier link.
func (c *Conn) readyObjects(j *job) error {
	if j.portal != nil && j.messages.Execute {
		if err := c.checkPortal(j.portal); err != nil {
			return err
		}
	}
	if s := j.statement; s != nil && !j.messages.Parse {
		if err := c.restore(j, j.messages.Statement, s); err != nil {
			return err
		}
	}
	switch name, executes := j.judged.Name, j.messages.Execute; {
	case j.judged.Kind == classify.Execute && j.portal != nil && j.portal.started:
		// The server has the rows, and needs the statement no more.
	case j.judged.Kind == classify.Execute:
		prepared := c.statements[name]
		if prepared == nil && !j.messages.Bind && !executes { // it can still be prepared in time
			return nil
		}
		if prepared == nil {
			return errNoStatement(name)
		}
		if !prepared.read {
			return classify.Refuse(classify.RuleStatement, "EXECUTE can run only a prepared query; send the statement itself")
		}
		return c.restore(j, name, prepared)
	case j.judged.Kind == classify.Fetch && c.portals[name] != nil && c.portals[name].judged.Kind != classify.Read:
		// The server would run that portal's statement, unseen by the gateway.
		return classify.Refuse(classify.RuleStatement, "FETCH and MOVE work only on a cursor or portal of a plain query; send Execute for this one")
	case j.judged.Kind == classify.Prepare && executes && c.statements[name] != nil:
		return errStatementExists(name)
	case j.judged.Kind == classify.Prepare && executes, j.judged.Kind == classify.Declare && executes,
		j.judged.Kind == classify.Fetch && c.portals[name] == nil:
		return c.checkNew(j.run, name, j.SQL())
	case j.judged.Kind == classify.SetConfig:
		return c.tx.checkRoom(j.judged.Settings)
	}
	return nil
}

// applyEffect brings the model of the session up to date with a statement that the server has run.
func (c *Conn) applyEffect(j *job) {
	switch s := j.judged; s.Kind {
	case classify.SetConfig:
		for _, change := range s.Settings {
			c.made(change)
			c.tx.timeoutsMoved = c.tx.timeoutsMoved || isTimeout(change.Name)
			if change.Name == searchPath {
				// The server read the client's own spelling. However it did, the judged path is the one to hold.
				c.replay(journal{change})
			}
		}
	case classify.Prepare:
		c.statements[s.Name] = &statement{sql: j.SQL(), encoding: j.session.Encoding, byPrepare: true, read: true, link: c.link}
	case classify.Declare:
		if c.tx.began.IsZero() {
			return // it has gone with its transaction
		}
		s.Kind = classify.Read // which is what running the cursor does
		c.forgetPortal(s.Name) // one that only the gateway had
		c.portals[s.Name] = &portal{
			sql: j.SQL(), session: j.session, judged: s, depth: len(c.tx.savepoints), declared: true, started: true,
			result: upstream.Result{CatalogOnly: s.CatalogOnly},
		}
	case classify.CloseCursor:
		for name, p := range c.portals {
			if s.Name == "" && p != j.portal || name == s.Name { // CLOSE ALL spares the portal that runs it
				c.forgetPortal(name)
			}
		}
	default:
	}
}

// restore prepares a statement again if its link has gone.
func (c *Conn) restore(j *job, name string, s *statement) error {
	if s.link == c.link {
		return nil
	}
	if s.encoding != c.Encoding() { // the server would not read the same text
		c.CloseStatement(name)
		return errNoStatement(name)
	}
	l := c.link
	send := func() {
		if s.byPrepare {
			l.addOwn(s.sql)
		} else {
			l.add(&pgproto3.Parse{Name: name, Query: s.sql, ParameterOIDs: s.types})
		}
		l.add(&pgproto3.Describe{ObjectType: 'S', Name: name})
	}
	var described pgproto3.RowDescription
	read := func(context.Context) error {
		for {
			kind, size, err := l.next()
			if err == nil && kind == 'T' {
				return l.decode(&described, size)
			}
			if err == nil {
				err = l.in.Skip(size)
			}
			if err != nil || kind == 'n' {
				return err
			}
		}
	}
	err := c.exchange(j.run, &exchange{send: send, read: read})
	if err == nil && s.columns != nil && !slices.Equal(s.columns, columnTypes(&described)) {
		// The client would decode the rows by the old types. This is the server's error for the same trouble.
		changed := proto.Errorf("0A000", "cached plan must not change result type")
		changed.Routine = "RevalidateCachedQuery" // by which drivers know to prepare again
		err = changed
	}
	if err == nil {
		s.link = l
	} else if c.link == l {
		l.addClose('S', name)
	}
	if failure, ok := errors.AsType[*proto.Error](err); ok {
		failure.Position = 0
	}
	return err
}

func columnTypes(description *pgproto3.RowDescription) []uint32 {
	types := make([]uint32, len(description.Fields))
	for i, field := range description.Fields {
		types[i] = field.DataTypeOID
	}
	return types
}
