package upstream

import (
	"time"

	"github.com/selectgate/selectgate/classify"
)

// A Listing is a table or a view, with its columns.
type Listing struct {
	classify.Table
	View bool
	// Stored is set if the server holds the rows itself, so that reading a few runs no view and asks no other server.
	Stored bool
	// Partition is set for a part of a partitioned table, and Kin for any table that shares rows with another.
	Partition, Kin bool
	Columns        []ListedColumn
}

// A ListedColumn is a column of a Listing.
type ListedColumn struct {
	Name string
	Type ColumnType
	// Withheld is set if the upstream login may not read it.
	Withheld bool
}

// An IndexedColumn is a column that an index uses.
type IndexedColumn struct {
	classify.Column
	Index string
}

// IndexedColumns reads rows of schema, table, column and index.
func IndexedColumns(rows [][]string) (indexed []IndexedColumn) {
	for _, row := range rows {
		indexed = append(indexed, IndexedColumn{classify.Column{Table: classify.Table{Schema: row[0], Name: row[1]}, Name: row[2]}, row[3]})
	}
	return indexed
}

// A ColumnType is a family of types. The dialects' queries yield these words.
type ColumnType string

// The families.
const (
	TextType     ColumnType = "text"
	DocumentType ColumnType = "document" // JSON, XML, arrays of text and network addresses: not text, but readable as text
	NumberType   ColumnType = "number"
	DateType     ColumnType = "date"
	BooleanType  ColumnType = "boolean"
	OtherType    ColumnType = "other"
)

// A Sample asks for the first rows of some columns of a table.
type Sample struct {
	Table   classify.Table
	Columns []string
	Rows    int
	Timeout time.Duration
}

// SampledLength is how many characters of each value a Sample reads.
const SampledLength = 256

// A Sampler returns the rows of a Sample as text, with NULL as "". If the server fails that one query,
// the error is an Unsampled, and the Sampler can be used again.
type Sampler func(Sample) (rows [][]string, err error)

// Unsampled says why a table could not be read. It never holds the server's message, which can quote a value.
type Unsampled string

func (u Unsampled) Error() string { return string(u) }

// The usual reasons.
const (
	SampleTooSlow Unsampled = "the table was locked, or too slow to read"
	SampleDenied  Unsampled = "the upstream login may not read it"
)
