package mysql

import (
	"errors"
	"io"

	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// missesErrors is the driver that takes an error among a prepared statement's rows for the row before
// it, and waits for the rest. It gives this name only when it runs without its C extension.
const missesErrors = "mysql-connector-python"

// maxHeldBack is room for the default max_rows at 200 bytes a row.
const maxHeldBack = 4 << 20

// errHangUp goes with an error that the client can learn of only by losing its connection.
var errHangUp = errors.New("the driver will miss this error")

// executeHeldBack holds the answer back, so that an error can take the place of all of it.
func (c *client) executeHeldBack(s *statement, execution proto.Execution) error {
	held := &holdBack{to: c.out} // which sends nothing more once a write has stopped in mid-packet
	out := proto.NewWriter(held)
	out.Sequence, out.NoEOF, out.MariaDB = c.out.Sequence, c.out.NoEOF, c.out.MariaDB
	c.answers.Writer = out
	err := c.session.Execute(s.MySQLStatement, execution)
	c.answers.Writer = c.out
	if err != nil && !held.released {
		return err
	}
	c.out.Sequence = out.Sequence
	if err = errors.Join(err, out.Flush(), held.release()); err != nil {
		return errors.Join(err, errHangUp)
	}
	return nil
}

// A holdBack keeps what is written to it until it is released, or that is more than maxHeldBack.
type holdBack struct {
	to       io.Writer
	kept     []byte
	released bool
}

func (h *holdBack) Write(data []byte) (int, error) {
	if !h.released && len(h.kept)+len(data) <= maxHeldBack {
		h.kept = append(h.kept, data...)
		return len(data), nil
	}
	if err := h.release(); err != nil {
		return 0, err
	}
	return h.to.Write(data)
}

func (h *holdBack) release() (err error) {
	if len(h.kept) > 0 {
		_, err = h.to.Write(h.kept)
	}
	h.kept, h.released = nil, true
	return err
}
