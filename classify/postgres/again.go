package postgres

import (
	"slices"

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/postgres/internal/syntax"
)

// lookAgain is the safety net under the edits. It parses the very bytes that the server will get, and
// refuses the statement if they name a protected table anywhere but in text that the gateway wrote. It
// shares nothing with the first pass but the parser and the catalog. tree is the client's own statement.
func (j *judge) lookAgain(statement *classify.Statement, tree syntax.Node) {
	second := secondLook{judge: j}
	if len(statement.Edits) > 0 {
		sent, refusal := newSource(statement.Text(j.source.sent), j.session.Encoding)
		if refusal == nil {
			tree, _, refusal = syntax.Parse(sent.text, j.catalog.Version)
		}
		if refusal != nil && refusal.Rule == classify.RuleSize {
			j.reject(nil, refusal)
			return
		}
		if refusal != nil || tree.Len() != 1 {
			j.refuse(nil, classify.RuleTable, "a table with hidden columns or rows cannot be read in this way; leave out TABLESAMPLE, or use a plain SELECT")
			return
		}
		second.sent, second.written = &sent, writtenSpans(statement)
	}
	second.visit(tree, nil)
}

type secondLook struct {
	*judge
	sent *source
	// written holds the start and end of each run of the gateway's own bytes in the text that is sent.
	written []int
}

func writtenSpans(statement *classify.Statement) (bounds []int) {
	at, length := statement.Start, 0
	for _, edit := range statement.Edits {
		length += edit.Start - at
		bounds = append(bounds, length, length+len(edit.Text))
		at, length = edit.End, length+len(edit.Text)+edit.CopyEnd-edit.CopyStart
	}
	return bounds
}

func (s *secondLook) isWritten(n syntax.Node) bool {
	if s.sent == nil || n.Location() < 0 {
		return false
	}
	passed, _ := slices.BinarySearch(s.written, s.sent.sentOffset(n.Location())+1)
	return passed%2 == 1
}

// A cteNames lists the common table expressions in scope.
type cteNames struct {
	name  string
	outer *cteNames
}

func (s *secondLook) visit(n syntax.Node, ctes *cteNames) {
	if len(n) <= 1 || s.refusal != nil {
		return
	}
	if n.Has("relname") && !s.isWritten(n) {
		s.check(n, ctes)
	}
	with := n.Field("withClause")
	for cte := range with.Field("ctes").Children() {
		if !with.Has("recursive") {
			s.visit(cte, ctes)
		}
		ctes = &cteNames{cte.Text("ctename"), ctes}
	}
	for child := range n.Children() {
		if child.Key() != "withClause" || with.Has("recursive") {
			s.visit(child, ctes)
		}
	}
}

func (s *secondLook) check(n syntax.Node, ctes *cteNames) {
	name := tableName(n)
	for ; ctes != nil && name.Schema == "" && s.spend(1); ctes = ctes.outer {
		if ctes.name == name.Name {
			return
		}
	}
	relations, known := s.resolved[name]
	if !known {
		relations = s.resolve(name)
	}
	for _, relation := range relations {
		if s.table(relation).protection != nil {
			s.refuse(nil, classify.RuleTable, "%s has hidden columns or rows, and the gateway could not apply that to this statement; write it more plainly", relation.Table)
		}
	}
}
