package proto

import protocol "github.com/go-mysql-org/go-mysql/mysql"

// Changes is what an OK packet says has changed in the session, for CLIENT_SESSION_TRACK.
type Changes string

// Variable adds the new value of a system variable.
func (c Changes) Variable(name, value string) Changes {
	return c.with(protocol.SESSION_TRACK_SYSTEM_VARIABLES, AppendCounted(AppendCounted(nil, name), value))
}

// Database adds the new current database.
func (c Changes) Database(name string) Changes {
	return c.with(protocol.SESSION_TRACK_SCHEMA, AppendCounted(nil, name))
}

func (c Changes) with(kind byte, data []byte) Changes {
	return c + Changes(AppendCounted([]byte{kind}, data))
}
