// Package redact removes values from SQL and from error messages.
//
// It needs no parser and accepts any bytes. Where a text can be read in more than one way, it removes
// what any of the readings would. What is removed becomes one question mark, so no text ever grows.
package redact

import (
	"fmt"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Mark stands for a value that was removed.
const Mark = "?"

// A Call is what may hold values.
type Call struct {
	SQL     string
	Dialect string
	Params  []string
	// Rule is set if the gateway refused or ended the call, and so wrote Error itself.
	Rule  string
	Error string
}

// parsed reports whether a parser has vouched for the text's quoting.
func (c *Call) parsed() bool { return c.Rule != "parse" && c.Rule != "size" }

// rulesBeforeParsing can refuse a call whose text no parser has seen.
var rulesBeforeParsing = []string{"halted", "rate", "budget", "upstream"}

// Literals returns the call's SQL without literals and comments, and its error without values.
func Literals(call Call) (sql, message string) {
	hidden := literalsOf(call.SQL, call.Dialect, call.parsed() && !slices.Contains(rulesBeforeParsing, call.Rule))
	if call.Rule != "" && mentionsSecret(call.SQL) {
		hidden.bareSecrets(call.SQL)
	}
	return hidden.apply(call.SQL), cleanMessage(&call, hidden)
}

// Secrets is Literals for a call that may hold a password. It reports false for any other call, and
// if there is nothing to remove. All values go, because position does not tell which one is the
// password: consider INSERT INTO users (name, password) VALUES (...).
func Secrets(call Call) (sql, message string, found bool) {
	if !mentionsSecret(call.SQL) && !slices.ContainsFunc(call.Params, mentionsSecret) {
		return "", "", false
	}
	sql, message = Literals(call)
	return sql, message, sql != call.SQL || len(call.Params) > 0
}

// Start returns the first keep bytes of a text that was not parsed. They lose their values if all is
// set, or if any part of the call may speak of a secret: the word for it can lie beyond the cut. The
// far part gets only a plain search, so that a long text costs little.
func Start(call Call, keep int, all bool) (sql string, secret bool) {
	keep = min(keep, len(call.SQL))
	near := call.SQL[:min(2*keep, len(call.SQL))]
	hints := func(text string) bool {
		lower := strings.ToLower(text)
		has := func(word string) bool { return strings.Contains(lower, word) }
		return slices.ContainsFunc(secretWords, has) || slices.ContainsFunc(secretStems, has)
	}
	secret = mentionsSecret(near) || hints(call.SQL[keep:]) || slices.ContainsFunc(call.Params, hints)
	if !secret && !all {
		return near[:keep], false
	}
	hidden := literalsOf(near, call.Dialect, false)
	if secret {
		hidden.bareSecrets(near)
	}
	return hidden[:keep].apply(near[:keep]), secret
}

// Fingerprint returns the fingerprint to keep beside clean, the call's SQL without its values. The
// classifier's is a weak hash of every word, so a value that was written without quotes could be
// worked out from it. Where one may have been, a hash of clean takes its place.
func Fingerprint(call Call, clean, original string) string {
	if original == "" || call.Rule == "" || call.parsed() && !mentionsSecret(call.SQL) {
		return original
	}
	hash := fnv.New64a()
	hash.Write([]byte(clean))
	return fmt.Sprintf("%016x", hash.Sum64())
}

// Quotations removes all that a message quotes, from its first quote to its last.
func Quotations(message string) string {
	hidden := make(mask, len(message))
	hidden.quotations(strings.ReplaceAll(message, "`", `"`)) // in which pgx puts a DSN's user
	return hidden.apply(message)
}

// FailedLogin removes what a client typed at a login that failed, since a password often lands in the
// wrong box. The user's name stays if it is that of an agent or of one of its tokens.
func FailedLogin(agent string, database, message *string, details *map[string]string) {
	if *database != "" {
		*database = Mark
	}
	*message = Quotations(*message)
	if agent == "" && (*details)["user"] != "" {
		*details = maps.Clone(*details)
		(*details)["user"] = Mark
	}
}

// secretWords announce a secret wherever they stand, also inside a longer word or a string.
var secretWords = []string{
	"password", "passwd", "pwd", "passphrase", "identified", "authentication_string",
	"secret_key", "access_key", "api_key", "client_secret",
	"crypt(", "pgp_sym_", "pgp_pub_", // crypt, aes_encrypt, aes_decrypt and pgcrypto take keys
	"dblink", "conninfo", // connection strings, however they are pieced together
}

// secretStems are in every name that secretName matches.
var secretStems = []string{"pass", "pw", "secret", "token", "credential", "apikey", "private_key"}

var (
	// These statements carry a secret even if the word for it is misspelt.
	accountStatement = regexp.MustCompile(`(?is)\b(?:(?:create|alter)(?:\s|/\*.*?\*/)+(?:or\s+replace\s+)?(?:user|role|group|login|server|subscription)|set\s+password|change\s+(?:master|replication))\b`)
	// These names are too common to count everywhere, as in DELETE FROM secrets, so only where they are given a value.
	secretName = regexp.MustCompile("(?i)(?:\\b|_)(?:pass|pw|passcode|secret|token|credentials?|apikey|private_key)(?:_hash)?[\"`]?\\s*(?:=|:=|\\bto\\b|(?:,[^()]*)?\\)\\s*values?\\b)")
	// A shell command's arguments can hold a password in any form, as in curl -u user:password.
	shellCommand = regexp.MustCompile(`(?i)\b(?:from|to)\s+program\s*(?:e?'[^']*\s|\$)`)
	valuesClause = regexp.MustCompile(`(?i)\bvalues?\s*\(`)
	// user:password@host in a URL, or in the form that Go's MySQL driver takes.
	credentials = regexp.MustCompile(`://[^\s/:]*:(\S+)@|\w:([^\s'"]+)@(?:tcp|unix)\(`)
	// What follows one of these is a secret, whether or not its author remembered the quotes.
	assignment = regexp.MustCompile("(?i)(?:(?:password|passwd|pwd)\\w*|(?:\\b|_)(?:pass|pw|secret|token))[\"`]?\\s*(?::=|=|\\bto\\b)\\s*|\\bidentified\\s+(?:(?:with|via)\\s+\\S+\\s+)?(?:by|as|using)\\s+")
	// Only in an account statement; elsewhere password may well be a column.
	accountClause = regexp.MustCompile(`(?i)\bpassword\s+for\s+[^=;]+=\s*|\b(?:password|replace)[\s(]+`)
	// What may follow those and is no secret.
	notSecret = regexp.MustCompile(`(?i)^(?:(?:null|expire|for|random|history|reuse|require|password|user|role)(?:[\s(;,]|$)|\$\d+(?:[\s;,)]|$)|[?=](?:[\s;,)']|$)|[en]'|(?:crypt|md5|sha1?|sha2|concat)\(['$?])`)
)

func mentionsSecret(text string) bool {
	lower := strings.ToLower(text)
	has := func(part string) bool { return strings.Contains(lower, part) }
	// The plain searches spare most texts the regular expressions, which are far slower.
	return slices.ContainsFunc(secretWords, has) ||
		has("@") && (has("://") || has("@tcp(") || has("@unix(")) && credentials.MatchString(text) ||
		(has("create") || has("alter") || has("change")) && accountStatement.MatchString(text) ||
		slices.ContainsFunc(secretStems, has) && secretName.MatchString(text) ||
		has("program") && shellCommand.MatchString(text)
}

// bareSecrets hides the passwords that are not in a literal of their own.
func (m mask) bareSecrets(sql string) {
	for _, match := range credentials.FindAllStringSubmatchIndex(sql, -1) {
		m.hide(max(match[2], match[4]), max(match[3], match[5]))
	}
	m.hideAfter(assignment, sql)
	if accountStatement.MatchString(sql) {
		m.hideAfter(accountClause, sql)
	}
	if clause := valuesClause.FindStringIndex(sql); clause != nil {
		m.hideNamesInLists(sql, clause[1]-1)
	}
}

// hideNamesInLists hides the names in parentheses from start on. In a row of VALUES, a name is a
// value with the wrong quotes or none, as in ("bob", "hunter").
func (m mask) hideNamesInLists(sql string, start int) {
	depth := 0
	for i := start; i < len(sql); {
		end := i + 1
		switch c := sql[i]; {
		case m[i]:
		case c == '(':
			depth++
		case c == ')':
			depth = max(0, depth-1)
		case depth == 0:
		case c == '"', c == '`':
			if end = quoted(sql, i, false); end < 0 {
				end = len(sql)
			}
			m.hide(i, end)
		case isWord(c):
			end = wordEnd(sql, i)
			word := strings.ToLower(sql[i:end])
			parameter, function := c == '$' && strings.Trim(word[1:], "0123456789") == "", strings.HasPrefix(sql[end:], "(")
			if !parameter && !function && word != "null" && word != "default" {
				m.hide(i, end)
			}
		}
		i = end
	}
}

// hideAfter hides the rest of each statement in which lead is followed by anything but a clean literal.
func (m mask) hideAfter(lead *regexp.Regexp, sql string) {
	done := 0
	for _, match := range lead.FindAllStringIndex(sql, -1) {
		start := match[1]
		if start <= done || m[start-1] || notSecret.MatchString(sql[start:min(len(sql), start+64)]) {
			continue
		}
		for done = start; done < len(sql) && m[done]; {
			done++
		}
		if done > start && (done == len(sql) || strings.IndexByte(" \t\r\n;,)", sql[done]) >= 0) {
			continue
		}
		// A semicolon with no space after it may be part of the password.
		for done < len(sql) && (m[done] || sql[done] != ';' || done+1 < len(sql) && sql[done+1] > ' ') {
			done++
		}
		m.hide(start, done)
	}
}
