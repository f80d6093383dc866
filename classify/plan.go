package classify

import (
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Reference is one place where a statement names a table.
type Reference struct {
	// Table is what the name resolves to.
	Table Table
	// Start and End are the byte offsets of the whole name, with its qualifiers, in the client's text.
	Start, End int
}

// An Edit replaces the bytes from Start to End of the client's text. It inserts if the two are equal.
//
// One verdict serves all texts that differ only in the digits of their integers. So Text must not
// quote a number from the client's text: an edit that repeats one points at it with CopyStart and CopyEnd.
type Edit struct {
	Start, End int
	// Text is in the client's encoding.
	Text string
	// SessionID is set if Text is to be followed by the session's id, as WithSessionID does.
	SessionID bool
	// CopyStart and CopyEnd are the offsets of a piece of the client's text that follows Text, if any.
	CopyStart, CopyEnd int
}

// WithSessionID returns the statement with id in the edits that ask for it. One verdict serves all
// sessions, so it cannot hold the id itself.
func (s *Statement) WithSessionID(id uint32) *Statement {
	if !slices.ContainsFunc(s.Edits, func(edit Edit) bool { return edit.SessionID }) {
		return s
	}
	own := *s
	own.Edits = slices.Clone(s.Edits)
	for i, edit := range own.Edits {
		if edit.SessionID {
			own.Edits[i].Text += strconv.FormatUint(uint64(id), 10)
		}
	}
	return &own
}

// Text returns what to send to the server for the statement. message is the client's whole text.
// Unless the statement has Edits or a Forward, that is the client's own bytes.
func (s *Statement) Text(message string) string {
	if s.Forward != "" {
		return s.Forward
	}
	return s.Edited(message, s.Start, s.End)
}

// CostQuery returns the query whose planner estimate stands for the statement's cost, ready to
// follow EXPLAIN and with the edits applied. It is empty if the statement runs no query.
func (s *Statement) CostQuery(message string) string {
	if len(s.Edits) > 0 && s.Plan == message[s.Start:s.End] {
		return s.Edited(message, s.Start, s.End)
	}
	return s.Plan
}

// Edited returns the bytes from start to end of message, with the edits that lie between them applied.
func (s *Statement) Edited(message string, start, end int) string {
	if len(s.Edits) == 0 {
		return message[start:end]
	}
	size := 0
	for p := range s.pieces(message, start, end) {
		size += len(p.text)
	}
	var text strings.Builder
	text.Grow(size)
	for p := range s.pieces(message, start, end) {
		text.WriteString(p.text)
	}
	return text.String()
}

// Position translates the position of a server's error in sent, which is the statement's Text or
// CostQuery, to one in message. Both count characters from 1, and 0 is no position. unicode says that
// the client's encoding is UTF-8; otherwise each byte is a character. A position in text that the
// gateway wrote becomes that of the text which it replaces.
func (s *Statement) Position(message, sent string, position int, unicode bool) int {
	before := strings.LastIndex(s.Edited(message, s.Start, s.End), sent)
	if position <= 0 || before < 0 {
		return 0
	}
	offset := min(position-1, len(sent))
	if unicode {
		offset = 0
		for ; position > 1 && offset < len(sent); position-- {
			_, size := utf8.DecodeRuneInString(sent[offset:])
			offset += size
		}
	}
	offset, _ = s.Origin(message, before+offset)
	if unicode {
		return utf8.RuneCountInString(message[:offset]) + 1
	}
	return offset + 1
}

// Origin translates a byte offset in the edited statement to one in message. written reports that
// the byte is the gateway's own; the offset is then the Start of its edit.
func (s *Statement) Origin(message string, offset int) (origin int, written bool) {
	for p := range s.pieces(message, s.Start, s.End) {
		switch {
		case offset >= len(p.text):
			offset -= len(p.text)
		case p.written:
			return p.origin, true
		default:
			return p.origin + offset, false
		}
	}
	return s.End, false
}

// A piece is a run of the edited text. It is the client's, from origin on, or written in place of origin.
type piece struct {
	text    string
	origin  int
	written bool
}

func (s *Statement) pieces(message string, start, end int) iter.Seq[piece] {
	return func(yield func(piece) bool) {
		at := start
		for _, edit := range s.Edits {
			if edit.Start < start || edit.End > end {
				continue
			}
			if !yield(piece{text: message[at:edit.Start], origin: at}) ||
				!yield(piece{text: edit.Text, origin: edit.Start, written: true}) ||
				!yield(piece{text: message[edit.CopyStart:edit.CopyEnd], origin: edit.CopyStart}) {
				return
			}
			at = edit.End
		}
		yield(piece{text: message[at:end], origin: at})
	}
}
