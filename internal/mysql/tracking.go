package mysql

import (
	"strings"

	"github.com/selectgate/selectgate/classify"
	classifier "github.com/selectgate/selectgate/classify/mysql"
	"github.com/selectgate/selectgate/internal/mysql/proto"
)

// changes returns what to report of a statement that has succeeded without a result set. It covers
// what drivers stop asking for once session tracking is offered. The server's own reports would not
// do: they speak of the gateway's session, and miss what the gateway applies itself.
func (c *Conn) changes(j *job) (changes proto.Changes) {
	// They differ without a USE if the client logged in with an alias, or with no database.
	if j.Kind == classify.Use || c.session.Database != c.knownDatabase {
		c.knownDatabase = c.session.Database
		changes = changes.Database(c.session.Database)
	}
	for _, setting := range j.Settings {
		switch setting.Name {
		case "names", "character set", "character_set_client":
			changes = changes.Variable("character_set_client", c.session.Charset)
		case classifier.Isolation:
			if !setting.Local {
				changes = changes.Variable(isolationVariable(j.out.MariaDB), strings.ReplaceAll(c.settings.isolation, " ", "-"))
			}
		}
	}
	return changes
}

func isolationVariable(mariadb bool) string {
	if mariadb {
		return "tx_isolation"
	}
	return "transaction_isolation"
}
