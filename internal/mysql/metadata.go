package mysql

import (
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// checkMetadata sees whether the server has granted extended metadata. The client was promised it
// before it named its database, which may be on MySQL or on an older MariaDB.
func (l *link) checkMetadata() error {
	t, err := l.ask("SELECT 1 LIMIT 0")
	if err != nil {
		return err
	}
	if len(t.columns) != 1 {
		return proto.ErrMalformed
	}
	l.extend = !t.columns[0].IsExtended()
	return nil
}
