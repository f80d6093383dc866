package lex

import (
	"strconv"
	"strings"
)

// A Server decides which version comments count.
type Server struct {
	MariaDB bool
	// Version is written as in a comment, such as 80406 or 101119.
	Version int
	// Any stands for a server that runs every comment.
	Any bool
}

// A Cut is a part of a version comment that must not be sent: one of its two marks, or if Whole is
// set a comment that the server would skip.
type Cut struct {
	Start, End int
	Whole      bool
}

// Unwrap is [Scan] for a text that may hold version comments, /*! */ and /*M! */. The tokens are
// those that a server finds once the cuts are made.
func Unwrap(text string, mode Mode, server Server) ([]Token, []Cut, *Error) {
	s := newScanner(text, mode)
	s.server = &server
	err := s.scan()
	return s.tokens, s.cuts, err
}

// reads returns the length of the mark that opens a comment's body, and whether the rest is run.
func (s Server) reads(body string) (mark int, runs bool) {
	mark = strings.IndexByte(body, '!') + 1
	forMariaDB, rest := mark > 1, body[mark:]
	digits := min(len(rest)-len(strings.TrimLeft(rest, "0123456789")), 6)
	switch {
	case digits < 5:
		digits = 0
	case digits == 6 && !s.MariaDB && !forMariaDB && strings.TrimLeft(rest[6:], " \t\r\n") == rest[6:]:
		digits = 5 // MySQL takes a sixth digit only before a space
	}
	version, _ := strconv.Atoi(rest[:digits]) // with none it is 0
	runs = version <= s.Version
	if forMariaDB {
		runs = runs && s.MariaDB && body[0] == 'M'
	} else if s.MariaDB && version >= 50700 && version <= 99999 {
		runs = false // these are MySQL's versions from after the two parted
	}
	return mark + digits, runs || s.Any
}

// versionComment reads the comment that starts here, given what stands between its /* and */.
func (s *scanner) versionComment(body string) *Error {
	start, end := s.at, s.at+len(body)+len("/**/")
	mark, runs := s.server.reads(body)
	switch {
	case strings.Contains(body+"*", "/*"):
		return malformed(start, nestedComment)
	case strings.HasSuffix(s.text[:start], "--"): // a space in the mark's place would make a comment of them
		return malformed(start, "-- stands right before a version comment; put a space between the two minus signs")
	case !runs:
		s.cuts, s.at = append(s.cuts, Cut{start, end, true}), end
		return nil
	}
	// The body is read as a text by itself, so that no quote can reach past its end.
	whole := s.text
	s.text, s.at, s.inVersion = whole[:end-len("*/")], start+len("/*")+mark, true
	s.cuts = append(s.cuts, Cut{Start: start, End: s.at}, Cut{Start: len(s.text), End: end})
	err := s.run()
	s.text, s.at, s.inVersion = whole, end, false
	return err
}

const nestedComment = "a version comment holds another comment; remove the inner one"
