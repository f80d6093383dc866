package proto

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
)

func TestPacketsSurviveFramingAndLimits(t *testing.T) {
	for _, size := range []int{0, 1, 64, 65, 5000, MaxFrame - 1, MaxFrame, MaxFrame + 1, 2 * MaxFrame} {
		sent := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		var stream bytes.Buffer
		w := NewWriter(&stream)
		w.Packet(sent)
		w.Packet(sent)
		w.Packet([]byte("next"))
		if err := w.Flush(); err != nil {
			t.Fatal(err)
		}
		r := NewReader(&stream, 64)
		if got, n, err := r.Packet(int64(size)); err != nil || n != int64(size) || !bytes.Equal(got, sent) {
			t.Errorf("%d bytes at the limit: got %d of %d, %v", size, len(got), n, err)
		}
		if got, n, err := r.Packet(int64(size) - 1); err != nil || n != int64(size) || len(got) > excerptSize || !bytes.HasPrefix(sent, got) {
			t.Errorf("%d bytes over the limit: got %d of %d, %v", size, len(got), n, err)
		}
		if got, _, err := r.Packet(4); err != nil || string(got) != "next" {
			t.Errorf("after %d bytes: got %q, %v", size, got, err)
		}
	}
}

func TestLengthAloneAllocatesNothing(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, err := NewReader(strings.NewReader("\xfe\xff\xff\x00x"), 64).Packet(maxPacket)
	if runtime.ReadMemStats(&after); !errors.Is(err, io.ErrUnexpectedEOF) || after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("got %v after allocating %d bytes", err, after.TotalAlloc-before.TotalAlloc)
	}
}

func TestLongRefusalKeepsItsCall(t *testing.T) {
	failure := ErrorFor(&classify.Refusal{Rule: classify.RuleTable, Reason: strings.Repeat("é", 400), Call: "01ABC"})
	if message := failure.Message; failure.Code != 1142 || len(message) > maxMessage || !utf8.ValidString(message) || !strings.HasSuffix(message, "... (call 01ABC)") {
		t.Errorf("got %v", failure)
	}
}

func TestStartOfARowTellsItsLeastSize(t *testing.T) {
	columns := []Column{NewColumn("n", 3, 63, 11, 0), NewColumn("null", 252, 63, 0, 0), NewColumn("blob", 252, 63, 0, 0)}
	const long = "\xfe\x00\x00\x00\x20\x00\x00\x00\x00"
	for start, binary := range map[string]bool{"\x017\xfb" + long: false, "\x00\x08\x07\x00\x00\x00" + long: true} {
		if got, want := (Shape{columns, binary}).AtLeast([]byte(start+"data")), int64(len(start)+1<<29); got != want {
			t.Errorf("binary %t: got %d, want %d", binary, got, want)
		}
	}
}

// What the gateway logs of an execution is what it sends on.
func FuzzExecution(f *testing.F) {
	f.Add([]byte("\x01\x01\x00\x00\x00\x02\x01\x08\x80\x06\x00\xfd\x00\x01\x02\x03\x04\x05\x06\x07\x08\x02ab"), uint8(3))
	f.Add([]byte("\x00\x01\x00\x00\x00\x00\x01\x0d\x00\x0b\x00\xe8\x07\x08\x01\x02\x00\x00\x00\x03\x04\x05"), uint8(2))
	f.Add([]byte("\x00\x01\x00\x00\x00\x00\x01\xfc\x00\xfe\xff\xff\xff\xff\xff\xff\xff\xff"), uint8(1))
	f.Fuzz(func(t *testing.T, packet []byte, count uint8) {
		logged, _, err := ParseExecution(Parse(packet), int(count), nil, nil)
		if err != nil {
			return
		}
		var stream bytes.Buffer
		w := NewWriter(&stream)
		if w.Execute(1, logged); w.Flush() != nil {
			t.Fatal(w.Err())
		}
		sent, _, err := ParseExecution(Parse(stream.Bytes()[headerSize+5:]), int(count), nil, nil)
		if err != nil || sent.Cursor != logged.Cursor {
			t.Fatalf("%+v was sent as %+v, %v", logged, sent, err)
		}
		for i, param := range logged.Params {
			if param.Null != sent.Params[i].Null || param.Text() != sent.Params[i].Text() {
				t.Errorf("%+v was sent as %+v", param, sent.Params[i])
			}
		}
	})
}

// A stream is read as each kind of packet that a server sends.
func FuzzStream(f *testing.F) {
	f.Add([]byte("\x07\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x0a\x00\x00\x01\xff\x15\x04#28000x"))
	f.Add(append([]byte{23, 0, 0, 0}, append(NewColumn("a", 12, 63, 0, 0), "\x07\x00\x00\x01\x00\x00\x04\xe8\x07\x01\x01"...)...))
	f.Add([]byte("\xff\xff\xff\x00abc"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		r := NewReader(bytes.NewReader(stream), 16)
		var columns []Column
		for {
			packet, size, err := r.Packet(100)
			if err != nil {
				return
			}
			if size > int64(len(stream)) || int64(len(packet)) > size || size <= 100 && int64(len(packet)) != size {
				t.Fatalf("got %d bytes of %d from a stream of %d", len(packet), size, len(stream))
			}
			_, _ = ParseEnd(packet)
			for _, shape := range []Shape{{columns, false}, {columns, true}} {
				values, err := shape.Row(packet)
				if least := shape.AtLeast(packet); err == nil && least != int64(len(packet)) {
					t.Fatalf("a whole row of %d bytes is said to have at least %d", len(packet), least)
				}
				for _, value := range values {
					if err == nil {
						_ = value.Text()
					}
				}
			}
			if column := Column(bytes.Clone(packet)); len(column.Name()) <= len(packet) && len(columns) < 20 {
				columns = append(columns, column)
			}
		}
	})
}
