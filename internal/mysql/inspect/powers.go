package inspect

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/client"

	"github.com/selectgate/selectgate/internal/config/dsn"
	"github.com/selectgate/selectgate/internal/mysql/link"
	"github.com/selectgate/selectgate/internal/upstream"
)

// reaches sorts the privileges that do more than read. One that is not here counts as administering.
var reaches = map[string][]upstream.Reach{
	"INSERT": writes, "UPDATE": writes, "DELETE": writes, "DELETE HISTORY": writes, "CREATE": writes, "DROP": writes, "ALTER": writes,
	"INDEX": writes, "REFERENCES": writes, "CREATE VIEW": writes, "CREATE ROUTINE": writes, "ALTER ROUTINE": writes,
	"TRIGGER": writes, "EVENT": writes, "CREATE TEMPORARY TABLES": writes, "LOCK TABLES": writes,
	"EXECUTE":        writes, // a routine runs with its definer's rights
	"ALL PRIVILEGES": writes, // and on *.* much more: see grantPowers
	"FILE":           {upstream.Files},

	// These can point replication, or a federated table, at any address.
	"SUPER":                   {upstream.Administers, upstream.OtherServers},
	"REPLICATION_SLAVE_ADMIN": {upstream.Administers, upstream.OtherServers},
	"REPLICATION SLAVE ADMIN": {upstream.Administers, upstream.OtherServers},
	"FEDERATED ADMIN":         {upstream.Administers, upstream.OtherServers},
	"CLONE_ADMIN":             {upstream.Administers, upstream.OtherServers},
}

var writes = []upstream.Reach{upstream.Writes}

const quotedName = "`(?:[^`]|``)*`"

var (
	// objectGrant gives the privileges, the kind of routine, the database, the object and the grantee.
	objectGrant = regexp.MustCompile("^GRANT ((?:[^`]|" + quotedName + ")+?) ON ((?:FUNCTION|PROCEDURE|PACKAGE|PACKAGE BODY) )?" +
		"(\\*|" + quotedName + ")\\.(\\*|" + quotedName + ") TO (PUBLIC|" + quotedName + "(?:@" + quotedName + ")?)")
	roleGrant    = regexp.MustCompile("^GRANT (?:" + quotedName + "[@,]?)+ TO ")
	grantColumns = regexp.MustCompile(" ?\\((?:[^`)]|" + quotedName + ")*\\)")
)

// grants returns the login's grants with those of all its roles, active or not, since SET ROLE is open to it.
// A line can hold a password's hash, so none may be shown.
func (in inspector) grants() (lines []string, err error) {
	activations := []string{"SET ROLE ALL"}
	if in.product == upstream.MariaDB { // which has one role at a time
		roles, err := in.rows("SELECT role_name FROM information_schema.applicable_roles WHERE grantee = CURRENT_USER() AND role_name <> 'PUBLIC'")
		if err != nil {
			return nil, err
		}
		activations = []string{"SET ROLE NONE"}
		for _, role := range roles {
			activations = append(activations, "SET ROLE "+quote(role[0]))
		}
	} else if strings.HasPrefix(in.GetServerVersion(), "5.") {
		activations = []string{"DO 0"} // it has no roles
	}
	for _, activation := range activations {
		if _, err := in.Execute(activation); err != nil {
			return nil, err
		}
		rows, err := in.rows("SHOW GRANTS")
		if err != nil {
			return nil, err
		}
		for _, row := range rows {
			lines = append(lines, row[0])
		}
	}
	slices.Sort(lines)
	return slices.Compact(lines), nil
}

func (in inspector) powers(home string, found *upstream.Inspection) error {
	// Their engines show rows that are kept elsewhere.
	remote, err := in.rows("SELECT table_name, engine FROM information_schema.tables WHERE table_schema = DATABASE() AND UPPER(engine) IN ('FEDERATED', 'SPIDER', 'CONNECT', 'SPHINX')")
	if err != nil {
		return err
	}
	for _, row := range remote {
		found.Powers = append(found.Powers, upstream.Power{Reach: upstream.OtherServers, What: fmt.Sprintf("can use the %s table %s", row[1], quote(row[0]))})
	}
	// A grant on shop_eu is also one on shop1eu, so the server is asked which databases are open.
	others, err := in.rows("SELECT schema_name FROM information_schema.schemata WHERE BINARY schema_name <> BINARY DATABASE() AND schema_name NOT IN ('information_schema', 'performance_schema')")
	if err != nil {
		return err
	}
	lines, err := in.grants()
	if err != nil {
		return err
	}
	hasRoles := slices.ContainsFunc(lines, roleGrant.MatchString)
	for _, line := range lines {
		for _, power := range grantPowers(line, home, found) {
			if hasRoles && in.product == upstream.MySQL { // which shows a role's privileges as the login's own
				power.What, power.Revoke = power.What+", itself or through a role", ""
			}
			found.Powers = append(found.Powers, power)
		}
	}
	if !slices.ContainsFunc(found.Powers, func(p upstream.Power) bool { return p.Reach == upstream.OtherDatabases }) {
		for _, row := range others {
			found.Powers = append(found.Powers, upstream.Power{Reach: upstream.OtherDatabases, What: "can see database " + quote(row[0])})
		}
	}
	return nil
}

// grantPowers reads one line of SHOW GRANTS.
func grantPowers(line, home string, found *upstream.Inspection) (powers []upstream.Power) {
	administers := func(what string) { powers = append(powers, upstream.Power{Reach: upstream.Administers, What: what}) }
	if strings.Contains(line, " WITH GRANT OPTION") || strings.HasSuffix(line, " WITH ADMIN OPTION") {
		administers("can pass its privileges on")
	}
	match := objectGrant.FindStringSubmatch(line)
	switch {
	case match != nil:
	case strings.HasPrefix(line, "GRANT PROXY "):
		administers("can act as other users")
		return powers
	case roleGrant.MatchString(line), strings.HasPrefix(line, "SET DEFAULT ROLE "), strings.HasPrefix(line, "REVOKE "):
		return powers
	default:
		administers("has a grant of an unknown form; see SHOW GRANTS")
		return powers
	}
	kind, database, grantee := match[2], match[3], match[5]
	object := kind + database + "." + match[4]
	global, system := database == "*", database == "*" || database == "`mysql`"
	elsewhere := !strings.EqualFold(database, quote(home)) && !strings.EqualFold(strings.NewReplacer(`\_`, "_", `\%`, "%").Replace(database), quote(home))

	held := map[upstream.Reach][]string{}
	for privilege := range strings.SplitSeq(grantColumns.ReplaceAllString(match[1], ""), ",") {
		var of []upstream.Reach
		switch privilege = strings.TrimSpace(privilege); {
		case privilege == "ALL PRIVILEGES" && global:
			of = []upstream.Reach{upstream.Writes, upstream.Files, upstream.OtherServers}
		case privilege == "EXECUTE" && kind == "FUNCTION ": // as functions.allow needs
			found.Hidden = append(found.Hidden, "function "+database+"."+match[4]+" may run with the rights of its definer")
		case slices.Contains(readingPrivileges, privilege):
		case reaches[privilege] != nil:
			of = slices.Clone(reaches[privilege])
		default:
			of = []upstream.Reach{upstream.Administers}
		}
		if system && slices.Contains([]string{"INSERT", "UPDATE", "ALL PRIVILEGES"}, privilege) {
			of = append(of, upstream.Administers, upstream.Programs) // by editing the grant tables, or loading a library
		}
		if elsewhere && privilege != "USAGE" && (!global || privilege == "SELECT" || slices.Contains(of, upstream.Writes)) {
			of = append(of, upstream.OtherDatabases)
		}
		for _, reach := range of {
			held[reach] = append(held[reach], privilege)
		}
	}
	for _, reach := range []upstream.Reach{upstream.Writes, upstream.Administers, upstream.Files, upstream.Programs, upstream.OtherServers, upstream.OtherDatabases} {
		if list := held[reach]; list != nil {
			power := upstream.Power{Reach: reach, What: "has " + abridge(list) + " on " + object}
			switch {
			case grantee == "PUBLIC":
				power.What += ", like everyone"
			case grantee != found.Login:
				power.What += " through the role " + grantee
			}
			// Without these the login could no longer read, and a role may have other members.
			needed := global && (slices.Contains(list, "SELECT") || slices.Contains(list, "DROP")) || slices.Contains(list, "ALL PRIVILEGES")
			if !needed && (grantee == found.Login || grantee == "PUBLIC") && len(list) <= maxNamed && !strings.Contains(match[1], "(") {
				power.Revoke = "REVOKE " + strings.Join(list, ", ") + " ON " + object + " FROM " + grantee + ";"
			}
			powers = append(powers, power)
		}
	}
	return powers
}

const maxNamed = 6

func abridge(privileges []string) string {
	if len(privileges) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(privileges[:maxNamed], ", "), len(privileges)-maxNamed)
	}
	return strings.Join(privileges, ", ")
}

// readingPrivileges are those that let a login look and nothing more.
var readingPrivileges = []string{"USAGE", "SELECT", "SHOW VIEW", "SHOW DATABASES", "SHOW_ROUTINE", "SHOW CREATE ROUTINE"}

var (
	grantLine  = regexp.MustCompile("^GRANT ([A-Z].*?) ON ")
	columnList = regexp.MustCompile(`\s*\([^)]*\)`)
)

// Powers says what the login can do beyond reading, or "".
func Powers(ctx context.Context, target dsn.Target) (string, error) {
	var powers []string
	err := link.Aside(ctx, target, func(conn *client.Conn) error {
		grants, err := conn.Execute("SHOW GRANTS") // on both servers this takes in the active roles
		if err != nil {
			return fmt.Errorf("reading the login's grants: %w", err)
		}
		for _, row := range grants.Values {
			match := grantLine.FindStringSubmatch(string(row[0].AsString()))
			if match == nil { // the grant of a role
				continue
			}
			for privilege := range strings.SplitSeq(columnList.ReplaceAllString(match[1], ""), ",") {
				if privilege = strings.TrimSpace(privilege); !slices.Contains(readingPrivileges, privilege) && !slices.Contains(powers, privilege) {
					powers = append(powers, privilege)
				}
			}
		}
		return nil
	})
	const named = 4
	switch {
	case err != nil || len(powers) == 0:
		return "", err
	case len(powers) > named:
		return fmt.Sprintf("holds %s and %d more privileges", strings.Join(powers[:named], ", "), len(powers)-named), nil
	default:
		return "holds " + strings.Join(powers, ", "), nil
	}
}
