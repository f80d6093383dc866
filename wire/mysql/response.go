package mysql

import (
	"bytes"
	"math"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// A response is a client's answer to the greeting.
type response struct {
	capabilities           uint32
	collation              byte
	user, database, plugin string
	program, driver        string
	proof                  []byte
	// extensions are the capabilities of MariaDB's own that were both offered and asked for.
	extensions uint32
}

func (r *response) has(capability uint32) bool { return r.capabilities&capability != 0 }

// fixedPart is the size of the fields that every response starts with, and all of a request for TLS.
const fixedPart = 32

func asksForTLS(packet []byte) bool {
	f := proto.Parse(packet)
	return len(packet) == fixedPart && f.Uint32()&protocol.CLIENT_SSL != 0
}

func parseResponse(packet []byte, extensions uint32) (response, error) {
	f := proto.Parse(packet)
	r := response{capabilities: f.Uint32() & offered, plugin: protocol.AUTH_NATIVE_PASSWORD}
	if f.Err() == nil && !r.has(protocol.CLIENT_PROTOCOL_41) {
		return r, proto.Errorf(protocol.ER_NOT_SUPPORTED_AUTH_MODE, "selectgate: the client does not speak protocol 4.1; use a newer one")
	}
	f.Uint32() // the largest packet that the client takes, which servers ignore
	r.collation = f.Byte()
	f.Bytes(19)
	if asked := f.Uint32(); !r.has(protocol.CLIENT_LONG_PASSWORD) {
		r.extensions = asked & extensions
	}
	r.user = string(f.Terminated())
	if r.has(protocol.CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA) {
		r.proof = f.Counted()
	} else {
		r.proof = f.Bytes(f.Uint(1))
	}
	// Clients set the flags of the remaining fields and then leave them out, and servers put up with that.
	if r.has(protocol.CLIENT_CONNECT_WITH_DB) && f.Len() > 0 {
		r.database = string(f.Terminated())
	}
	if r.has(protocol.CLIENT_PLUGIN_AUTH) && f.Len() > 0 {
		r.plugin = string(f.Terminated())
	}
	if r.has(protocol.CLIENT_CONNECT_ATTRS) && f.Len() > 0 {
		var err error
		if r.program, r.driver, err = namesIn(f.Counted()); err != nil {
			return r, err
		}
	}
	return r, f.Err()
}

// parseChangeUser reads the body of a COM_CHANGE_USER from a client that has logged in with first.
func parseChangeUser(f proto.Fields, first response) (response, error) {
	r := response{capabilities: first.capabilities, plugin: protocol.AUTH_NATIVE_PASSWORD}
	r.user, r.proof, r.database = string(f.Terminated()), f.Bytes(f.Uint(1)), string(f.Terminated())
	if f.Len() > 0 {
		if collation := f.Uint16(); collation <= math.MaxUint8 { // no handshake can ask for a higher one
			r.collation = byte(collation)
		}
	}
	if r.has(protocol.CLIENT_PLUGIN_AUTH) && f.Len() > 0 {
		r.plugin = string(f.Terminated())
	}
	return r, f.Err()
}

// namesIn finds the names of the program and its driver among a client's attributes.
func namesIn(attributes []byte) (program, driver string, err error) {
	f := proto.Parse(attributes)
	for f.Len() > 0 {
		switch name, value := f.Counted(), f.Counted(); {
		case bytes.Equal(name, []byte("program_name")):
			program = string(value)
		case bytes.Equal(name, []byte("_client_name")):
			driver = string(value)
		}
	}
	return program, driver, f.Err()
}
