package gate

import (
	"context"
	"slices"

	"go.uber.org/zap"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/upstream"
)

// A database is one configured upstream, shared by its sessions. Each dialect has its own.
type database interface {
	// Retarget gives connections made from now on a new password or new TLS settings.
	Retarget(dsn.Target)
	// Powers says what the upstream login can do beyond reading, as in "is a superuser", or "".
	Powers(context.Context) (string, error)
	Close()
}

// A connection is one session's state in its dialect, with its seat at the pool. The pipeline uses it between
// calls; calls themselves go through the dialect's session type. All methods but LinkID are called with Session.busy held.
type connection interface {
	Transaction() upstream.Transaction
	// Application returns the name that the client has given itself since its login, if any.
	Application() string
	// Release rolls the server's transaction back, to begin it again at the next call. It reports
	// false, and does nothing, if the client could tell: the snapshot or a cursor would be lost.
	Release() bool
	// Disconnect closes the link, as if the server had. The next call connects again.
	Disconnect()
	// Offer lets the pool have the link until the next call, if the session can do without it.
	Offer()
	// Leave ends the session. Its link is cleared for another.
	Leave()
	// LinkID returns the server's id for the link that the session holds, or zero.
	LinkID() uint64
}

func openDatabase(target dsn.Target, log *zap.Logger) database {
	if target.Dialect == classify.MySQL {
		return openMySQL(target, log)
	}
	return openPostgres(target, log)
}

// sameDatabase reports whether sessions opened under one target may go on under the other.
func sameDatabase(a, b dsn.Target) bool {
	return a.Dialect == b.Dialect && slices.Equal(a.Servers(), b.Servers()) && a.Database == b.Database && a.User == b.User
}
