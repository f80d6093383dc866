package postgres

import (
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/selectgate/selectgate/internal/postgres/proto"
)

// answers writes what the gate hands on from a call. It is the session's proto.Front.
type answers struct {
	out *proto.Writer
	// simple is set while a Query message is being answered.
	simple bool
	copy   copyState
}

// A copyState says how far a COPY TO STDOUT has got.
type copyState int

const (
	noCopy copyState = iota
	textCopy
	// binaryAnnounced lasts until the first row, which brings the format's header with it.
	binaryAnnounced
	binaryCopy
)

func (a *answers) Reply(reply proto.Reply) {
	switch kind := reply.Kind; {
	case a.simple && (kind == proto.ParseComplete.Kind || kind == proto.BindComplete.Kind || kind == proto.NoData.Kind):
		return
	case kind == 'H' && len(reply.Body) > 0 && reply.Body[0] == 1:
		a.copy = binaryAnnounced
	case kind == 'H':
		a.copy = textCopy
	case kind == 'C' && a.copy != noCopy:
		a.copy = noCopy
		a.out.Send(&pgproto3.CopyDone{})
	}
	a.out.Message(reply.Kind, reply.Body)
}

func (a *answers) Row(row proto.Row) error {
	if a.copy == binaryAnnounced {
		a.copy = binaryCopy
	}
	return row.From.CopyBody(a.out, row.Kind, row.Size)
}

func (a *answers) Cut(warning *proto.Error) {
	if a.copy == binaryAnnounced {
		a.out.Message('d', []byte(proto.BinaryCopyHeader))
	}
	if a.copy >= binaryAnnounced {
		a.out.Message('d', []byte(proto.BinaryCopyTrailer))
	}
	a.Reply(proto.Warning(warning))
}

func (a *answers) Gone() bool { return a.out.Err() != nil }
