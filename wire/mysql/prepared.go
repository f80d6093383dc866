package mysql

import (
	"math"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// A statement is what the protocol keeps of a prepared statement between its commands.
type statement struct {
	*gate.MySQLStatement
	// types are those of the latest execution that sent any.
	types []proto.Type
	// long has the parameters that came ahead of the next execution, by number.
	long map[int][]byte
	// kept counts their bytes, and dropped those that there was no room for.
	kept, dropped int64
	// stray is set if one was for a parameter that the statement does not have.
	stray bool
}

// latestID is MariaDB's id for the statement that was prepared last.
const latestID = math.MaxUint32

func (c *client) prepare(sql string) error {
	c.lastID++
	for c.lastID == 0 || c.lastID == latestID || c.statements[c.lastID] != nil {
		c.lastID++
	}
	prepared, description, err := c.session.Prepare(sql)
	if err == nil {
		c.out.Prepared(c.lastID, description)
		c.statements[c.lastID] = &statement{MySQLStatement: prepared}
	}
	return err
}

// find takes a statement's id from the front of a command.
func (c *client) find(f *proto.Fields) (uint32, *statement) {
	id := f.Uint32()
	if id == latestID {
		id = c.lastID
	}
	return id, c.statements[id]
}

func unknownStatement(id uint32, command string) error {
	return proto.Errorf(protocol.ER_UNKNOWN_STMT_HANDLER, "Unknown prepared statement handler (%d) given to %s", id, command)
}

// longOverhead is charged for each parameter that comes ahead, so that empty ones are bounded too.
const longOverhead = 64

func (c *client) longData(f proto.Fields, dropped int64) {
	_, s := c.find(&f)
	if s == nil {
		return
	}
	param, data := int(f.Uint16()), f.Rest()
	size := int64(len(data)) + dropped
	if _, begun := s.long[param]; !begun {
		size += longOverhead
	}
	switch {
	case f.Err() != nil || param >= s.Params():
		s.stray = true
	case dropped > 0 || s.dropped > 0 || c.longBytes+size > c.session.MaxStatementBytes()+framing:
		s.dropped += size
	default:
		if s.long == nil {
			s.long = map[int][]byte{}
		}
		s.long[param] = append(s.long[param], data...)
		s.kept += size
		c.longBytes += size
	}
}

func (c *client) dropLongData(s *statement) {
	c.longBytes -= s.kept
	s.long, s.kept, s.dropped, s.stray = nil, 0, 0, false
}

func (c *client) execute(f proto.Fields, dropped int64) error {
	id, s := c.find(&f)
	if s == nil {
		return unknownStatement(id, "COM_STMT_EXECUTE")
	}
	defer c.dropLongData(s)
	size := int64(len(s.SQL()))
	// The types come early in the packet and are kept whatever becomes of it: the client will not send them again.
	execution, types, err := proto.ParseExecution(f, s.Params(), s.types, s.long)
	s.types = types
	var reason *classify.Refusal
	switch {
	case dropped > 0 || s.dropped > 0:
		size += int64(f.Len()) + dropped + s.kept + s.dropped
	case s.stray:
		reason = classify.Refuse(classify.RuleStatement, "long data was sent for a parameter that the statement does not have; check the driver")
	case err != nil:
		reason = classify.Refuse(classify.RuleStatement, "COM_STMT_EXECUTE is a %v; bind every parameter and retry", err)
	case c.holdsBack:
		return c.executeHeldBack(s, execution)
	default:
		return c.session.Execute(s.MySQLStatement, execution)
	}
	c.session.CloseCursor(s.MySQLStatement)
	return c.session.Refuse(s.SQL(), size, reason)
}

func (c *client) fetch(f proto.Fields) error {
	id, s := c.find(&f)
	if s == nil {
		return unknownStatement(id, "COM_STMT_FETCH")
	}
	rows := f.Uint32()
	if f.Err() != nil {
		return c.refuse("COM_STMT_FETCH without a row count", "check the driver")
	}
	return c.session.Fetch(s.MySQLStatement, rows)
}

func (c *client) resetStatement(f proto.Fields) error {
	id, s := c.find(&f)
	if s == nil {
		return unknownStatement(id, "COM_STMT_RESET")
	}
	c.dropLongData(s)
	c.session.CloseCursor(s.MySQLStatement)
	return nil
}

func (c *client) closeStatement(f proto.Fields) {
	if id, s := c.find(&f); s != nil {
		c.dropLongData(s)
		c.session.CloseStatement(s.MySQLStatement)
		delete(c.statements, id)
	}
}

// startOver forgets the statements of a session that has been reset, unless that has failed.
func (c *client) startOver(err error) error {
	if err == nil {
		clear(c.statements)
		c.longBytes = 0
	}
	return err
}
