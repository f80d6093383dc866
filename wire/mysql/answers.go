package mysql

import "github.com/selectgate/selectgate/internal/mysql/proto"

// answers writes what the gate hands on from a call. It is the session's proto.Front. Its Writer is the
// client's, except while an answer is held back.
type answers struct{ *proto.Writer }
