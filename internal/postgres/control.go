package postgres

import (
	"errors"
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/postgres/proto"
	"github.com/selectgate/selectgate/internal/upstream"
)

// forwarded reports whether statements of a kind go to the server. The rest are carried out by control.
func forwarded(kind classify.Kind) bool {
	switch kind {
	case classify.Read, classify.SetConfig, classify.Declare, classify.Fetch, classify.CloseCursor, classify.Prepare, classify.Execute:
		return true
	default:
		return false
	}
}

// checkUsable gives the error for a statement in a transaction that can only be left.
func (c *Conn) checkUsable(kind classify.Kind) error {
	switch {
	case kind == classify.Empty, kind == classify.Commit, kind == classify.Rollback:
		return nil
	case c.tx.lost:
		return errLost
	case c.tx.failed && kind != classify.RollbackTo:
		return proto.Errorf("25P02", "current transaction is aborted, commands ignored until end of transaction block")
	default:
		return nil
	}
}

// control carries out a statement that only changes the session, and returns its command tag. The
// errors and warnings are those that the server would give.
func (c *Conn) control(run *upstream.Run, out *proto.Writer, s *classify.Statement) (tag string, err error) {
	undoes := s.Kind == classify.Commit || s.Kind == classify.Rollback || s.Kind == classify.RollbackTo
	if undoes && len(c.tx.settings) > 0 || s.Kind == classify.Discard {
		defer c.catchUp(run)
	}
	switch s.Kind {
	case classify.Begin:
		if c.tx.block {
			out.Warn(proto.Errorf("25001", "there is already a transaction in progress"))
		}
		err := c.set(run, s.Settings)
		c.tx.block = c.tx.block || err == nil
		return s.Tag, err
	case classify.Commit, classify.Rollback:
		return c.leave(out, s)
	case classify.Savepoint:
		return s.Tag, c.savepoint(s.Name)
	case classify.Release, classify.RollbackTo:
		return s.Tag, c.unwind(s)
	case classify.Set:
		return s.Tag, c.set(run, s.Settings)
	case classify.Deallocate:
		return s.Tag, c.deallocate(s.Name)
	case classify.Discard:
		return s.Tag, c.discard(s.Name)
	default:
		return "", classify.Refuse(classify.RuleStatement, "this kind of statement is not allowed")
	}
}

// catchUp brings the server up to date after settings were undone while it held nothing for the
// session. The client must hear of a change of encoding or time zone now, and only the server can say.
func (c *Conn) catchUp(run *upstream.Run) {
	if c.inStep() || c.tx.failed || c.connect(run) != nil {
		return
	}
	if len(c.tx.settings) > 0 {
		c.enter()
		_ = c.housekeep() // the statement itself has succeeded, and the next one will report the outage
	}
}

func (c *Conn) leave(out *proto.Writer, s *classify.Statement) (tag string, err error) {
	tag = "ROLLBACK"
	if s.Kind == classify.Commit && !c.tx.failed && !c.tx.lost {
		tag = "COMMIT"
	}
	if !c.tx.block && s.Chain {
		return "", proto.Errorf("25P01", "%s AND CHAIN can only be used in transaction blocks", tag)
	}
	if !c.tx.block {
		out.Warn(proto.Errorf("25P01", "there is no transaction in progress"))
	}
	var next transaction
	if s.Chain {
		next.block = true
		next.settings = slices.DeleteFunc(slices.Clone(c.tx.settings), func(change classify.Setting) bool { return !isMode(change.Name) })
	}
	level := c.isolation()
	c.end(tag == "COMMIT")
	c.tx = next
	if s.Chain && c.isolation() != level { // the default has just changed, and a chain keeps its level
		c.tx.change(classify.Setting{Name: isolation, Values: []string{level}, Local: true})
	}
	return tag, nil
}

// set makes changes of settings within the transaction. The server sees each at once, so that it is
// the server that finds fault with a value.
func (c *Conn) set(run *upstream.Run, changes journal) error {
	if err := c.tx.checkRoom(changes); err != nil {
		return err
	}
	if slices.ContainsFunc(changes, func(change classify.Setting) bool { return !isTimeout(change.Name) }) {
		if err := c.connect(run); err != nil {
			return err
		}
		c.enter()
		c.replay(changes)
		if err := c.sendOwn(); err != nil {
			if failure, ok := errors.AsType[*proto.Error](err); ok {
				failure.Position = 0 // which would point into the gateway's text
			}
			return err
		}
	}
	for _, change := range changes {
		c.made(change)
	}
	return nil
}

// made records a change of setting that the server has accepted. A value for DateStyle can name the
// format or the order alone and leave the other as it was, so the whole is taken from the server.
func (c *Conn) made(change classify.Setting) {
	if change.Name == dateStyle && !change.Reset {
		change.Values = []string{c.link.reported["DateStyle"]}
	}
	c.tx.change(change)
}

func (c *Conn) savepoint(name string) error {
	if !c.tx.block {
		return proto.Errorf("25P01", "SAVEPOINT can only be used in transaction blocks")
	}
	if err := c.tx.checkRoom(nil); err != nil {
		return err
	}
	if err := c.mirror("SAVEPOINT " + savepointName(len(c.tx.savepoints))); err != nil {
		return err
	}
	c.tx.savepoints = append(c.tx.savepoints, savepoint{name: name, settings: len(c.tx.settings)})
	return nil
}

// unwind carries out RELEASE and ROLLBACK TO.
func (c *Conn) unwind(s *classify.Statement) error {
	command := "ROLLBACK TO SAVEPOINT"
	if s.Kind == classify.Release {
		command = "RELEASE SAVEPOINT"
	}
	if !c.tx.block {
		return proto.Errorf("25P01", "%s can only be used in transaction blocks", command)
	}
	depth := len(c.tx.savepoints) - 1
	for depth >= 0 && c.tx.savepoints[depth].name != s.Name {
		depth--
	}
	if depth < 0 {
		return proto.Errorf("3B001", `savepoint "%s" does not exist`, s.Name)
	}
	if err := c.mirror(command + " " + savepointName(depth)); err != nil {
		return err
	}
	if s.Kind == classify.Release {
		c.tx.savepoints = c.tx.savepoints[:depth]
		for _, p := range c.portals {
			p.depth = min(p.depth, depth)
		}
		return nil
	}
	c.tx.savepoints = c.tx.savepoints[:depth+1]
	c.tx.settings = c.tx.settings[:c.tx.savepoints[depth].settings]
	c.tx.failed = false
	c.dropPortals(depth + 1)
	return nil
}

// mirror keeps the server's transaction, if there is one, in step with a change of savepoints. If the
// link fails and the transaction can be resumed, the change needs no server.
func (c *Conn) mirror(sql string) error {
	if c.tx.began.IsZero() {
		return nil
	}
	c.link.addOwn(sql)
	if c.housekeep() != nil && c.tx.lost {
		return errLost
	}
	return nil
}

func (c *Conn) deallocate(name string) error {
	if name != "" && c.statements[name] == nil {
		return errNoStatement(name)
	}
	for held := range c.statements {
		if held != "" && (name == "" || held == name) {
			c.CloseStatement(held)
		}
	}
	return nil
}

func (c *Conn) discard(what string) error {
	if what != "all" {
		return nil // a session that only reads has no sequences or temporary tables, and its plans are the server's affair
	}
	if c.tx.block {
		return proto.Errorf("25001", "DISCARD ALL cannot run inside a transaction block")
	}
	c.end(false)
	c.settings = nil
	err := c.deallocate("")
	if c.link != nil {
		c.link.addOwn("DISCARD ALL")
		if c.housekeep() == nil { // or else a new link will be as clean
			c.link.prepareKept()
		}
	}
	return err
}
