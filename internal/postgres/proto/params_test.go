package proto_test

import (
	"encoding/hex"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/selectgate/selectgate/internal/postgres/proto"
)

var binaryParams = []struct {
	oid       uint32
	hex, want string
}{
	{pgtype.Int4OID, "fffffffe", "-2"},
	{pgtype.Int4OID, "ff", `\xff`},
	{pgtype.DateOID, "7fffffff", "infinity"},
	{pgtype.JSONBOID, "017b7d", "{}"},
	{pgtype.NumericOID, "0002000000000002000c09c4", "12.25"},
	{pgtype.NumericOID, "00017fff000000000001", `\x00017fff000000000001`}, // 131,069 digits
	{pgtype.Int4ArrayOID, "000000000000000000000017", "{}"},
	{pgtype.Int4ArrayOID, "0000000100000001000000170000000200000001ffffffff0000000400000007", "{NULL,7}"},
	{pgtype.Int4ArrayOID, "0000000100000000000000177fffffff00000001", `\x0000000100000000000000177fffffff00000001`}, // claims two billion items
	{0, "6869", `\x6869`},
}

func TestBinaryParametersAreReadableOrKeptWhole(t *testing.T) {
	for _, param := range binaryParams {
		value, _ := hex.DecodeString(param.hex)
		if got := proto.Readable(param.oid, value); got != param.want {
			t.Errorf("type %d, %s: got %s, want %s", param.oid, param.hex, got, param.want)
		}
	}
}

func FuzzReadable(f *testing.F) {
	for _, param := range binaryParams {
		value, _ := hex.DecodeString(param.hex)
		f.Add(uint16(param.oid), value)
	}
	f.Fuzz(func(t *testing.T, oid uint16, value []byte) {
		if got := proto.Readable(uint32(oid), value); len(got) > 16*len(value)+2048 {
			t.Errorf("%d bytes became %d", len(value), len(got))
		}
	})
}
