package gate

import (
	"go.uber.org/zap"

	"github.com/selectgate/selectgate/internal/dsn"
	"github.com/selectgate/selectgate/internal/upstream/mysql"
)

func openMySQL(target dsn.Target, log *zap.Logger) database { return mysql.Open(target, log) }
