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
	// fetched holds back the first rows of a FETCH, and fetchedBytes counts all of them. A server
	// answers one with rows or with an error, never both, and psqlODBC crashes on both.
	fetched      [][]byte
	fetchedBytes int
}

const maxHeldBack = 1 << 20

// reset forgets the call that has ended. Rows that are still held back came before its error.
func (a *answers) reset() { *a = answers{out: a.out} }

func (a *answers) release() {
	for _, row := range a.fetched {
		a.out.Message('D', row)
	}
	a.fetched = nil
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
	a.release()
	a.fetchedBytes = 0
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
	if row.Fetched {
		const overhead = 32
		if a.fetchedBytes += row.Size + overhead; a.fetchedBytes <= maxHeldBack {
			body, err := row.From.Prefix(row.Size, row.Size)
			a.fetched = append(a.fetched, body)
			return err
		}
		a.release()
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
