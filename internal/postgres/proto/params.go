package proto

import (
	"encoding/binary"
	"encoding/hex"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// Readable returns a binary parameter of the given type as the text that would stand for it. What it
// cannot read, or could not read back exactly, it gives in bytea's hex form, so nothing is lost.
func Readable(oid uint32, value []byte) string {
	if text, ok := readable(oid, value); ok {
		return text
	}
	return `\x` + hex.EncodeToString(value)
}

// A pgtype.Map is large, and not safe to share.
var typeMaps = sync.Pool{New: func() any { return pgtype.NewMap() }}

// maxDecoded bounds what is handed to pgtype's decoders: the types that they get are all short.
const maxDecoded = 512

func readable(oid uint32, value []byte) (string, bool) {
	switch oid {
	case pgtype.BoolArrayOID, pgtype.Int2ArrayOID, pgtype.Int4ArrayOID, pgtype.Int8ArrayOID, pgtype.OIDArrayOID,
		pgtype.Float4ArrayOID, pgtype.Float8ArrayOID, pgtype.NumericArrayOID, pgtype.TextArrayOID, pgtype.VarcharArrayOID,
		pgtype.BPCharArrayOID, pgtype.NameArrayOID, pgtype.DateArrayOID, pgtype.TimeArrayOID, pgtype.TimestampArrayOID,
		pgtype.TimestamptzArrayOID, pgtype.IntervalArrayOID, pgtype.UUIDArrayOID, pgtype.JSONArrayOID, pgtype.JSONBArrayOID:
		return readableArray(value)
	default:
		return readableScalar(oid, value)
	}
}

func readableScalar(oid uint32, value []byte) (string, bool) {
	switch oid {
	case pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.NameOID, pgtype.UnknownOID, pgtype.JSONOID, pgtype.XMLOID:
		return string(value), true
	case pgtype.JSONBOID:
		return strings.CutPrefix(string(value), "\x01")
	case pgtype.NumericOID:
		// Ten bytes can stand for 131,072 digits. The weight counts them in fours, and the scale singly.
		if len(value) < 8 || int16(binary.BigEndian.Uint16(value[2:])) > 100 || int16(binary.BigEndian.Uint16(value[2:])) < -100 || //nolint:gosec // the weight is signed
			binary.BigEndian.Uint16(value[6:]) > 400 {
			return "", false
		}
		return decoded(oid, value)
	case pgtype.BoolOID, pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.OIDOID, pgtype.Float4OID, pgtype.Float8OID,
		pgtype.DateOID, pgtype.TimeOID, pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.IntervalOID,
		pgtype.UUIDOID, pgtype.InetOID, pgtype.CIDROID, pgtype.MacaddrOID, pgtype.PointOID:
		return decoded(oid, value)
	default:
		return "", false
	}
}

func decoded(oid uint32, value []byte) (string, bool) {
	types, ok := typeMaps.Get().(*pgtype.Map)
	if !ok || len(value) > maxDecoded {
		return "", false
	}
	defer typeMaps.Put(types)
	known, ok := types.TypeForOID(oid)
	if !ok {
		return "", false
	}
	decoded, err := known.Codec.DecodeValue(types, oid, pgtype.BinaryFormatCode, value)
	if err != nil {
		return "", false
	}
	if endless, ok := decoded.(pgtype.InfinityModifier); ok {
		return endless.String(), true
	}
	if moment, ok := decoded.(time.Time); ok {
		decoded = moment.UTC()
	}
	text, err := types.Encode(oid, pgtype.TextFormatCode, decoded, nil)
	return string(text), err == nil && text != nil
}

// readableArray reads an array of one dimension that starts at 1, which is what drivers send. pgtype's
// own decoder is not used, since it allocates what the header claims.
func readableArray(value []byte) (string, bool) {
	const headerSize, dimensionSize = 12, 8
	word := func(i int) uint32 { return binary.BigEndian.Uint32(value[4*i:]) }
	if len(value) == headerSize && word(0) == 0 {
		return "{}", true
	}
	if len(value) < headerSize+dimensionSize || word(0) != 1 || word(4) != 1 {
		return "", false
	}
	element, count, limit := word(2), word(3), 8*len(value)
	text := []byte{'{'}
	for value = value[headerSize+dimensionSize:]; count > 0; count-- {
		if len(value) < 4 || len(text) > limit {
			return "", false
		}
		size := uint64(word(0))
		if value = value[4:]; size == 1<<32-1 {
			text = append(text, "NULL,"...)
			continue
		}
		if size > uint64(len(value)) {
			return "", false
		}
		item, ok := readableScalar(element, value[:size])
		if !ok {
			return "", false
		}
		if item == "" || strings.EqualFold(item, "null") || strings.ContainsAny(item, "{},\"\\ \t\n\r\v\f") {
			item = `"` + arrayEscapes.Replace(item) + `"`
		}
		text, value = append(append(text, item...), ','), value[size:]
	}
	return strings.TrimSuffix(string(text), ",") + "}", len(value) == 0
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
