package mysql

import (
	"errors"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"sync"

	"github.com/pingcap/tidb/pkg/parser"
	"github.com/pingcap/tidb/pkg/parser/ast"
	_ "github.com/pingcap/tidb/pkg/parser/test_driver" // the parser's only stand-alone source of literal nodes

	"github.com/selectgate/selectgate/classify"
	"github.com/selectgate/selectgate/classify/mysql/internal/lex"
)

// query judges a SELECT, TABLE, VALUES or WITH.
func (j *judge) query(ts tokens) *classify.Refusal {
	c := j.newCopier(ts)
	c.run(ts)
	return c.judgeCopy()
}

// expression judges an expression that stands outside a query.
func (j *judge) expression(ts tokens) *classify.Refusal {
	if len(ts) == 0 {
		return j.syntaxError(lex.Token{})
	}
	c := j.newCopier(ts)
	c.write("SELECT")
	c.writeFunction("coalesce")
	c.group(ts)
	return c.judgeCopy()
}

func (j *judge) newCopier(ts tokens) *copier {
	size := min(len(ts)+8, 1024)
	return &copier{judge: j, all: ts, from: ts[0], out: make([]byte, 0, 8*size), origins: make([]origin, 0, size)}
}

func (c *copier) judgeCopy() *classify.Refusal {
	if c.refusal != nil {
		return c.refusal
	}
	tree, err := parse(string(c.out))
	if err != nil {
		return c.syntaxError(c.locate(err))
	}
	w := walker{judge: c.judge, names: c.names, crowded: c.crowded, searched: c.searched, block: &block{}, selects: map[*ast.SelectStmt]bool{}}
	if refusal := w.walkTree(tree); refusal != nil {
		return refusal
	}
	c.seen.otherRows = c.seen.otherRows || w.tableless && w.union
	// The parser accepts some clauses and then drops them, with any subquery that they hold.
	if len(w.selects) != c.selects {
		return classify.Refuse(classify.RuleStatement, "a subquery stands where the gateway cannot check it; move it into the FROM clause or a WITH")
	}
	for _, expression := range c.aside {
		if refusal := c.expression(expression); refusal != nil {
			return refusal
		}
	}
	if refusal := w.protect(c.all); refusal != nil {
		return refusal
	}
	if c.view != nil {
		c.view.uses = append(c.view.uses, w.uses...)
	}
	if len(c.seen.renamed)+len(c.seen.respelt) > 0 {
		for _, offset := range w.aliased {
			c.noteHeading(c.origin(offset).Start)
		}
		c.keepHeadings(c.all)
	}
	return nil
}

// A parser serves one goroutine at a time.
var parsers = sync.Pool{New: func() any { return parser.New() }}

// A parser keeps its last tree and its grown stack alive, so one that has read more is not reused.
const maxPooledText = 16 << 10

func parse(text string) (tree ast.StmtNode, err error) {
	defer func() {
		if recover() != nil {
			tree, err = nil, errors.New("the parser failed")
		}
	}()
	p, _ := parsers.Get().(*parser.Parser)
	tree, err = p.ParseOneStmt(text, "", "")
	if len(text) <= maxPooledText {
		parsers.Put(p)
	}
	return tree, err
}

var totalLength = regexp.MustCompile(`\(total length (\d+)\)\s*$`)

// locate finds the client's token at which the parser gave up. The parser tells only by quoting
// what was left of the copy, or that text's length if it is long.
func (c *copier) locate(err error) lex.Token {
	_, left, found := strings.Cut(err.Error(), `near "`)
	length := strings.LastIndexByte(left, '"')
	if match := totalLength.FindStringSubmatch(left); match != nil {
		length, _ = strconv.Atoi(match[1])
	}
	if !found {
		length = len(c.out)
	}
	return c.origin(len(c.out) - length)
}

// origin returns the client's token for the first piece of the copy from an offset on.
func (c *copier) origin(offset int) lex.Token {
	i := sort.Search(len(c.origins), func(i int) bool { return c.origins[i].copy >= offset })
	if i == len(c.origins) {
		return lex.Token{}
	}
	return lex.Token{Kind: lex.Symbol, Start: c.origins[i].text}
}
