package proto

import (
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgtype"
)

// A Front writes the answers to one client. Its replies are those of the extended protocol, and it
// leaves out what the answer to a Query message does not have.
type Front interface {
	Reply(Reply)
	// Row relays a DataRow or CopyData message. Its error is that of reading the row.
	Row(Row) error
	// Cut ends the rows of a result early, with a warning. The reply that completes it follows.
	Cut(warning *Error)
	// Gone reports whether the client can no longer be written to.
	Gone() bool
}

// A Reply is a message for the client that is no row. A server's Body lasts until the link's next read.
type Reply struct {
	Kind byte
	Body []byte
}

// A Row is a message whose header has been read, so that it can be counted before its body is.
type Row struct {
	Kind byte
	Size int
	From *Reader
	// Framing is set for the header or trailer of a COPY, which has bytes but is no row.
	Framing bool
	// Fetched is set for a row of a FETCH.
	Fetched bool
}

// The replies that have no body.
var (
	ParseComplete = Reply{Kind: '1'}
	BindComplete  = Reply{Kind: '2'}
	NoData        = Reply{Kind: 'n'}
	EmptyQuery    = Reply{Kind: 'I'}
)

// The start and the end of COPY's binary format.
const (
	BinaryCopyHeader  = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"
	BinaryCopyTrailer = "\xff\xff"
)

// Complete returns the reply that ends a statement.
func Complete(tag string) Reply { return Reply{'C', append([]byte(tag), 0)} }

// Parameters returns the description of a statement's parameters.
func Parameters(types []uint32) Reply {
	return replyOf(&pgproto3.ParameterDescription{ParameterOIDs: types})
}

// BooleanColumn describes a result with one column, of type boolean.
func BooleanColumn(name string, binary bool) Reply {
	column := pgproto3.FieldDescription{Name: []byte(name), DataTypeOID: pgtype.BoolOID, DataTypeSize: 1, TypeModifier: -1}
	if binary {
		column.Format = pgproto3.BinaryFormat
	}
	return replyOf(&pgproto3.RowDescription{Fields: []pgproto3.FieldDescription{column}})
}

// WithoutOrigins returns the description of a result, with no column traced to a table.
func WithoutOrigins(description Reply) (Reply, error) {
	if description.Kind != 'T' {
		return description, nil
	}
	var described pgproto3.RowDescription
	if err := described.Decode(description.Body); err != nil {
		return Reply{}, err
	}
	for i := range described.Fields {
		described.Fields[i].TableOID, described.Fields[i].TableAttributeNumber = 0, 0
	}
	return replyOf(&described), nil
}

// True returns a row for that.
func True(binary bool) Reply {
	value := []byte("t")
	if binary {
		value[0] = 1
	}
	return replyOf(&pgproto3.DataRow{Values: [][]byte{value}})
}

// Warning returns e as a warning.
func Warning(e *Error) Reply {
	notice := pgproto3.NoticeResponse(e.ErrorResponse)
	notice.Severity, notice.SeverityUnlocalized = "WARNING", "WARNING"
	return replyOf(&notice)
}

func replyOf(message pgproto3.BackendMessage) Reply {
	encoded, _ := message.Encode(nil) // fails only past the protocol's bounds, which these came within
	return Reply{encoded[0], encoded[headerSize:]}
}
