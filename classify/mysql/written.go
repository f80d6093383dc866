package mysql

import "github.com/selectgate/selectgate/classify"

var (
	// A table's name, or a list of them, follows one of these words.
	tableLeaders = setOf("INSERT REPLACE UPDATE DELETE TRUNCATE INTO FROM JOIN STRAIGHT_JOIN USING TABLE TABLES VIEW SEQUENCE REFERENCES")
	// These may stand between such a word and the name.
	tableOptions = setOf("LOW_PRIORITY HIGH_PRIORITY DELAYED QUICK IGNORE IF NOT EXISTS HISTORY")
	// These end a list of tables, and name none.
	afterTables = setOf("SET VALUE OUTFILE DUMPFILE ADD DROP ALTER MODIFY CHANGE RENAME LIMIT RETURNING CASCADE RESTRICT NO SKIP NOWAIT WAIT TO READ WRITE")
)

// noteWritten adds the tables of a refused write to the verdict, for the audit log. No rule rests on
// them, so the words before a name are guide enough, and work for syntax that the parser lacks.
func (j *judge) noteWritten(ts tokens) {
	first := ts.at(0).Key
	// In CREATE INDEX, CREATE TRIGGER and GRANT, the table follows the first ON.
	onLeads := first == "GRANT" || first == "REVOKE"
	accounts := onLeads
	ctes := map[string]bool{}
	for inList, expected := false, false; len(ts) > 0; {
		switch key := ts[0].Key; {
		case key == "ON" && onLeads:
			onLeads, expected = false, true
		case tableLeaders[key] && (!accounts || key == "TABLE") && (ts.at(1).Key != "(" || key == "FROM"):
			inList, expected = true, true
		case key == "KEY" && ts.at(1).Key == "UPDATE": // ON DUPLICATE KEY UPDATE
			ts, inList = ts[1:], false
		case key == "TO" && first == "RENAME", key == "," && inList:
			inList, expected = true, true
		case key == "AS", expected && tableOptions[key], first == "LOCK" && afterTables[key]:
		case reservedWords[key], afterTables[key], key == "(", key == ")":
			onLeads = onLeads || key == "INDEX" && (first == "CREATE" || first == "DROP")
			inList, expected = false, false
		case expected && ts[0].IsName():
			expected = false
			if table, refusal := j.qualifiedName(&ts); refusal == nil && len(table.String()) <= maxNameBytes && !ctes[table.String()] {
				j.tables[j.qualify(table)] = true
			}
			continue
		case ts[0].IsName() && ts[1:].startsWith("AS", "("):
			ctes[j.value(ts[0])] = true
		default:
			onLeads, expected = onLeads || key == "TRIGGER", false
		}
		ts = ts[1:]
	}
}

// refuseWhole is for a statement that is refused, and notes its tables if it is a write.
func (j *judge) refuseWhole(ts tokens, refusal *classify.Refusal) *classify.Refusal {
	if refusal.Rule == classify.RuleWrite {
		j.noteWritten(ts)
	}
	return refusal
}
