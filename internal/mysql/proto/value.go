package proto

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// A Type is that of a parameter or a column.
type Type struct {
	Code     byte
	Unsigned bool
}

// A Value is a parameter, or a field of a row.
type Value struct {
	Type
	Null bool
	// Data is as the binary protocol has it, without the length.
	Data []byte
}

type encoding uint8

const (
	counted encoding = iota + 1
	integer
	float
	date
	clock
	nothing
)

// layouts says how the binary protocol writes each type. A size of zero means that a length comes first.
var layouts = [256]struct {
	encoding encoding
	size     uint64
}{
	protocol.MYSQL_TYPE_NULL:        {nothing, 0},
	protocol.MYSQL_TYPE_TINY:        {integer, 1},
	protocol.MYSQL_TYPE_SHORT:       {integer, 2},
	protocol.MYSQL_TYPE_YEAR:        {integer, 2},
	protocol.MYSQL_TYPE_INT24:       {integer, 4},
	protocol.MYSQL_TYPE_LONG:        {integer, 4},
	protocol.MYSQL_TYPE_LONGLONG:    {integer, 8},
	protocol.MYSQL_TYPE_FLOAT:       {float, 4},
	protocol.MYSQL_TYPE_DOUBLE:      {float, 8},
	protocol.MYSQL_TYPE_DATE:        {date, 0},
	protocol.MYSQL_TYPE_DATETIME:    {date, 0},
	protocol.MYSQL_TYPE_TIMESTAMP:   {date, 0},
	protocol.MYSQL_TYPE_TIME:        {clock, 0},
	protocol.MYSQL_TYPE_DECIMAL:     {counted, 0},
	protocol.MYSQL_TYPE_NEWDECIMAL:  {counted, 0},
	protocol.MYSQL_TYPE_VARCHAR:     {counted, 0},
	protocol.MYSQL_TYPE_VAR_STRING:  {counted, 0},
	protocol.MYSQL_TYPE_STRING:      {counted, 0},
	protocol.MYSQL_TYPE_TINY_BLOB:   {counted, 0},
	protocol.MYSQL_TYPE_BLOB:        {counted, 0},
	protocol.MYSQL_TYPE_MEDIUM_BLOB: {counted, 0},
	protocol.MYSQL_TYPE_LONG_BLOB:   {counted, 0},
	protocol.MYSQL_TYPE_BIT:         {counted, 0},
	protocol.MYSQL_TYPE_ENUM:        {counted, 0},
	protocol.MYSQL_TYPE_SET:         {counted, 0},
	protocol.MYSQL_TYPE_JSON:        {counted, 0},
	protocol.MYSQL_TYPE_GEOMETRY:    {counted, 0},
	protocol.MYSQL_TYPE_VECTOR:      {counted, 0},
}

// IsBlob reports whether values of the type are bytes in no character set.
func (t Type) IsBlob() bool {
	return t.Code >= protocol.MYSQL_TYPE_TINY_BLOB && t.Code <= protocol.MYSQL_TYPE_BLOB
}

// size takes the length of a value of the type, where it has one, and returns the size of its data.
func (f *Fields) size(t Type) uint64 {
	switch layout := layouts[t.Code]; layout.encoding {
	case counted, date, clock:
		return f.Length()
	case integer, float, nothing:
		return layout.size
	default:
		f.fail()
		return 0
	}
}

func (f *Fields) value(t Type) Value {
	v := Value{Type: t, Data: f.Bytes(f.size(t))}
	switch size := len(v.Data); layouts[t.Code].encoding {
	case date:
		f.bad = f.bad || !slices.Contains([]int{0, 4, 7, 11}, size)
	case clock:
		f.bad = f.bad || !slices.Contains([]int{0, 8, 12}, size)
	case nothing:
		v.Null = true
	default:
	}
	return v
}

// Text returns the value as SQL would show it. Strings and blobs come as they are, and NULL is empty.
func (v Value) Text() string {
	if v.Null {
		return ""
	}
	f, size := Parse(v.Data), uint64(len(v.Data))
	switch layouts[v.Code].encoding {
	case integer:
		if v.Unsigned {
			return strconv.FormatUint(f.Uint(size), 10)
		}
		unused := 64 - 8*size
		return strconv.FormatInt(int64(f.Uint(size)<<unused)>>unused, 10)
	case float:
		if size == 4 {
			return strconv.FormatFloat(float64(math.Float32frombits(f.Uint32())), 'g', -1, 32)
		}
		return strconv.FormatFloat(math.Float64frombits(f.Uint(8)), 'g', -1, 64)
	case date: // fields that are left out read as zero, which is what they mean
		day := fmt.Sprintf("%04d-%02d-%02d", f.Uint16(), f.Byte(), f.Byte())
		if v.Code == protocol.MYSQL_TYPE_DATE && size <= 4 {
			return day
		}
		return day + " " + f.clock(0)
	case clock:
		sign := ""
		if f.Byte() != 0 {
			sign = "-"
		}
		return sign + f.clock(f.Uint(4))
	default:
		return string(v.Data)
	}
}

func (f *Fields) clock(days uint64) string {
	text := fmt.Sprintf("%02d:%02d:%02d", 24*days+f.Uint(1), f.Byte(), f.Byte())
	if micros := f.Uint32(); micros != 0 {
		text += fmt.Sprintf(".%06d", micros)
	}
	return text
}

// A Shape is what it takes to read the rows of a result.
type Shape struct {
	Columns []Column
	// Binary is set for the result of a prepared statement.
	Binary bool
}

// walk calls field for each column of a row, with f at the column's value, until it returns false.
func (s Shape) walk(f *Fields, field func(t Type, null bool) bool) {
	const unusedBits = 2
	var nulls []byte
	if s.Binary {
		f.Byte()
		nulls = f.Bytes(uint64(len(s.Columns)+unusedBits+7) / 8)
	}
	for i, column := range s.Columns {
		t, null := Type{Code: protocol.MYSQL_TYPE_VAR_STRING}, f.Len() > 0 && f.rest[0] == nullMark
		if s.Binary {
			t, null = column.Type(), bit(nulls, i+unusedBits)
		} else if null {
			f.Byte()
		}
		if !field(t, null) {
			return
		}
	}
}

func bit(bitmap []byte, i int) bool { return i/8 < len(bitmap) && bitmap[i/8]&(1<<(i%8)) != 0 }

// Row takes a row apart. The values point into it.
func (s Shape) Row(row []byte) ([]Value, error) {
	f, values := Parse(row), make([]Value, 0, len(s.Columns))
	s.walk(&f, func(t Type, null bool) bool {
		value := Value{Type: t, Null: true}
		if !null {
			value = f.value(t)
		}
		values = append(values, value)
		return true
	})
	return values, f.Err()
}

// AtLeast returns the least size that a row can have, given its start: a value tells its length
// before it comes.
func (s Shape) AtLeast(start []byte) int64 {
	f, size := Parse(start), int64(len(start))
	s.walk(&f, func(t Type, null bool) bool {
		if null {
			return true
		}
		next := min(f.size(t), math.MaxUint32)
		size += max(int64(next)-int64(f.Len()), 0)
		f.Bytes(next)
		return !f.bad
	})
	return size
}
