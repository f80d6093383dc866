package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/selectgate/selectgate/internal/gate"
	"github.com/selectgate/selectgate/internal/gate/budget"
	"github.com/selectgate/selectgate/internal/gate/login"
)

// Printable escapes whatever could move a terminal's cursor, change its state or reorder the line.
// An agent chooses its SQL and its application's name.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text { // a byte that is not UTF-8 comes as U+FFFD
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func printTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	for _, row := range rows {
		for i, cell := range row {
			row[i] = Printable(cmp.Or(cell, "-"))
		}
		text.WriteString(strings.Join(row, "\t") + "\n")
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return cmp.Or(err, table.Flush())
}

// DescribeHalt says in one line who is halted, by whom, since when and why.
func DescribeHalt(halt gate.Halt) string {
	text := "the whole gateway"
	if halt.Agent != "" {
		text = "agent " + halt.Agent
	}
	text += fmt.Sprintf(", by %s at %s", halt.Operator, halt.Since.Format(time.RFC3339))
	if halt.Reason != "" {
		text += ": " + halt.Reason
	}
	return Printable(text)
}

// DescribeEffect says what a Kill, a Halt, a Resume or a Revoke has done.
func DescribeEffect(request Request, effect gate.Effect) string {
	whom := "the gateway"
	if request.Name != "" {
		whom = fmt.Sprintf("agent %q", request.Name)
	}
	switch request.Action {
	case Kill:
		return fmt.Sprintf("Ended session %s. Calls cancelled: %d.", request.Name, effect.Running)
	case Halt:
		return fmt.Sprintf("Halted %s. Open sessions: %d. Calls cancelled: %d.", whom, effect.Sessions, effect.Running)
	case Resume:
		return fmt.Sprintf("Resumed %s.", whom)
	default:
		return fmt.Sprintf("Revoked %q. Sessions ended: %d.", request.Name, effect.Sessions)
	}
}

// Shortfalls says where an action that is in force has not reached.
func Shortfalls(effect gate.Effect) (warnings []string) {
	if effect.NotSaved != "" {
		warnings = append(warnings, "in force but not saved, so a restart would undo it (the gateway keeps trying): "+effect.NotSaved)
	}
	if effect.NotRecorded != "" {
		warnings = append(warnings, "in force but not in the audit log: "+effect.NotRecorded)
	}
	if effect.NotShared != "" {
		warnings = append(warnings, "in force here but not shared with the whole fleet yet: "+effect.NotShared)
	}
	return warnings
}

// PrintStatus writes a status for a terminal.
func PrintStatus(w io.Writer, status gate.Status) error {
	lines := []string{"Policy " + status.Policy}
	for _, gateway := range status.Gateways {
		lines = append(lines, Printable("Gateway "+gateway.Name))
	}
	for _, halt := range status.Halts {
		lines = append(lines, "HALTED: "+DescribeHalt(halt))
	}
	for _, problem := range status.Problems {
		lines = append(lines, "PROBLEM: "+Printable(problem))
	}
	count := func(n int64) string { return strconv.FormatInt(n, 10) }
	of := func(g budget.Gauge, format func(int64) string) string { return format(g.Used) + "/" + format(g.Limit) }
	rows := [][]string{{"AGENT", "STATE", "CONNECTIONS", "RUNNING", "CALLS/MIN", "REFUSALS/MIN", "ROWS/H", "BYTES/H", "TIME/H", "LOG/H"}}
	for _, agent := range status.Agents {
		if agent.Refusal != "" {
			lines = append(lines, Printable(agent.Name+": "+agent.Refusal))
		}
		u := agent.Usage
		rows = append(rows, []string{
			agent.Name, agent.State, of(u.Connections, count), of(u.Running, count), of(u.Calls, count), of(u.Refusals, count),
			of(u.Rows, count), of(u.Bytes, size), of(u.TimeMS, milliseconds), of(u.LogBytes, size),
		})
	}
	if _, err := io.WriteString(w, strings.Join(lines, "\n")+"\n\n"); err != nil {
		return err
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	if _, err := io.WriteString(w, "\n"); err != nil {
		return err
	}
	return printDatabases(w, status.Databases)
}

func printDatabases(w io.Writer, databases []gate.DatabaseStatus) error {
	rows := [][]string{{"DATABASE", "DIALECT", "STATE", "HOST", "LAST ERROR"}}
	for _, db := range databases {
		switch {
		case db.State == "down", db.State == "failing":
			db.State = strings.ToUpper(db.State)
		case db.Silent:
			db.State = "no answer yet; up at " + db.Checked.Format(time.RFC3339)
		}
		if db.LastError != "" {
			db.LastError = db.LastErrorAt.Format(time.RFC3339) + ": " + db.LastError
		}
		rows = append(rows, []string{db.Name, string(db.Dialect), db.State, db.Host, db.LastError})
	}
	return printTable(w, rows)
}

func size(bytes int64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + units[0]
}

func milliseconds(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d >= 10*time.Second {
		d = d.Truncate(time.Second)
	}
	return d.String()
}

const shownSQLRunes = 200

// PrintSessions writes sessions for a terminal.
func PrintSessions(w io.Writer, sessions []gate.SessionStatus) error {
	rows := [][]string{{"SESSION", "AGENT", "PRINCIPAL", "DATABASE", "CLIENT", "APPLICATION", "AGE", "CALLS", "LINK", "STATE", "SQL"}}
	for _, s := range sessions {
		state, sql, link := "idle", "", ""
		if s.Link != 0 {
			link = strconv.FormatUint(s.Link, 10)
		}
		switch {
		case s.Running != nil:
			state, sql = "running "+milliseconds(s.Running.DurationMS), strings.Join(strings.Fields(s.Running.SQL), " ")
		case s.InTransaction:
			state = "idle in transaction"
		}
		if utf8.RuneCountInString(sql) > shownSQLRunes {
			sql = string([]rune(sql)[:shownSQLRunes]) + "..."
		}
		rows = append(rows, []string{
			s.Session, s.Agent, s.Principal, s.Database, s.Client, s.Application,
			time.Since(s.Since).Truncate(time.Second).String(), strconv.FormatInt(s.Calls, 10), link, state, sql,
		})
	}
	if len(sessions) > 0 && sessions[0].Gateway != "" {
		rows[0] = slices.Insert(rows[0], 1, "GATEWAY")
		for i, s := range sessions {
			rows[i+1] = slices.Insert(rows[i+1], 1, s.Gateway)
		}
	}
	return printTable(w, rows)
}

// PrintSessionsJSON writes sessions as JSON that is safe on a terminal too. The encoder alone leaves
// the control characters above ASCII as they are.
func PrintSessionsJSON(w io.Writer, sessions []gate.SessionStatus) error {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(sessions); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// PrintAgents writes one line for each agent and each of its tokens.
func PrintAgents(w io.Writer, agents []login.Agent) error {
	rows := [][]string{{"AGENT", "USER", "LOGIN", "EXPIRES", "PRINCIPAL", "SET", "ONLY", "ISSUER"}}
	for _, agent := range agents {
		kind := "password"
		switch {
		case agent.Revoked:
			kind = "revoked"
		case !agent.HasPassword:
			kind = "tokens only"
		}
		rows = append(rows, []string{agent.Name, agent.Name, kind, "", agent.Principal, "", "", ""})
		for _, token := range agent.Tokens {
			rows = append(rows, []string{
				agent.Name, token.User, "token", token.Expires.Format(time.RFC3339), cmp.Or(token.Principal, agent.Principal),
				token.Set.String(), only(token.Narrowing), token.Issuer,
			})
		}
	}
	return printTable(w, rows)
}

// only lists what a token is narrowed to.
func only(n login.Narrowing) string {
	var items []string
	for _, query := range n.Queries {
		items = append(items, query+"()")
	}
	return strings.Join(append(items, n.Tables...), ", ")
}

// PrintLogin writes a new login, with its password.
func PrintLogin(w io.Writer, l Login) error {
	rows := [][]string{{"User:", l.User}, {"Password:", l.Password}}
	if !l.Expires.IsZero() {
		rows = append(rows, []string{"Expires:", l.Expires.Format(time.RFC3339)})
	}
	if len(l.Set) > 0 {
		rows = append(rows, []string{"Set:", l.Set.String()})
	}
	if l.Narrows() {
		rows = append(rows, []string{"Only:", only(l.Narrowing)})
	}
	for _, database := range slices.Sorted(maps.Keys(l.DSNs)) {
		rows = append(rows, []string{"DSN:", l.DSNs[database]})
	}
	if err := printTable(w, rows); err != nil {
		return err
	}
	_, err := io.WriteString(w, "The password is not stored and cannot be shown again.\n")
	return err
}
