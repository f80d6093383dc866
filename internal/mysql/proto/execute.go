package proto

import (
	"encoding/binary"
	"fmt"

	protocol "github.com/go-mysql-org/go-mysql/mysql"
)

// An Execution is a COM_STMT_EXECUTE that stands by itself: it has every type and every value. The
// gateway writes it anew from these, so the server reads the same parameters as the audit log.
type Execution struct {
	Cursor bool
	Params []Value
}

const (
	readOnlyCursor = 0x01
	unsignedParam  = 0x80
)

// ParseExecution reads what follows the statement's id. A client sends types only when they change,
// so types has those of the statement's parameters, or nil if none have come yet, and the result has
// those to keep, also with an error. long holds the values that came ahead by COM_STMT_SEND_LONG_DATA.
func ParseExecution(f Fields, count int, types []Type, long map[int][]byte) (Execution, []Type, error) {
	execution := Execution{Cursor: f.Byte()&readOnlyCursor != 0}
	f.Uint32() // the iteration count, which servers ignore
	if count == 0 {
		return execution, nil, f.Err()
	}
	nulls := f.Bytes(uint64(count+7) / 8)
	if f.Byte() != 0 {
		if f.Len() < 2*count {
			return Execution{}, nil, ErrMalformed
		}
		types = make([]Type, count)
		for i := range types {
			types[i] = Type{Code: f.Byte(), Unsigned: f.Byte()&unsignedParam != 0}
		}
	}
	if len(types) != count {
		return Execution{}, nil, fmt.Errorf("%w: the parameters' types were never sent", ErrMalformed)
	}
	execution.Params = make([]Value, count)
	for i, t := range types {
		switch data, ahead := long[i]; {
		case layouts[t.Code].encoding == 0, ahead && layouts[t.Code].encoding != counted:
			return Execution{}, types, fmt.Errorf("%w: parameter %d cannot have type %d", ErrMalformed, i+1, t.Code)
		case ahead:
			execution.Params[i] = Value{Type: t, Data: data}
		case bit(nulls, i):
			execution.Params[i] = Value{Type: t, Null: true}
		default:
			execution.Params[i] = f.value(t)
		}
	}
	return execution, types, f.Err()
}

// Execute writes an execution of a server's statement, and returns the sequence number that its
// answer starts with.
func (w *Writer) Execute(id uint32, execution Execution) byte {
	size := 16
	for _, param := range execution.Params {
		size += 12 + len(param.Data)
	}
	packet := binary.LittleEndian.AppendUint32(append(w.room(size), protocol.COM_STMT_EXECUTE), id)
	packet = append(packet, flag(execution.Cursor, readOnlyCursor), 1, 0, 0, 0)
	if len(execution.Params) > 0 {
		packet = appendParams(packet, execution.Params)
	}
	w.Sequence = 0
	w.Packet(packet)
	return w.Sequence
}

func appendParams(packet []byte, params []Value) []byte {
	nulls := len(packet)
	packet = append(append(packet, make([]byte, (len(params)+7)/8)...), 1)
	for i, param := range params {
		packet[nulls+i/8] |= flag(param.Null, 1<<(i%8))
		code := param.Code
		switch code { // a server may take these two for strings, and then read other values than we did
		case protocol.MYSQL_TYPE_YEAR:
			code = protocol.MYSQL_TYPE_SHORT
		case protocol.MYSQL_TYPE_INT24:
			code = protocol.MYSQL_TYPE_LONG
		}
		packet = append(packet, code, flag(param.Unsigned, unsignedParam))
	}
	for _, param := range params {
		switch {
		case param.Null:
		case layouts[param.Code].size > 0:
			packet = append(packet, param.Data...)
		default:
			packet = AppendCounted(packet, param.Data)
		}
	}
	return packet
}

func flag(set bool, value byte) byte {
	if set {
		return value
	}
	return 0
}
