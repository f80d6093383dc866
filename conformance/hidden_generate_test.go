package conformance_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/selectgate/selectgate/classify"
)

// A generator writes queries over the tables that every dialect's hidden schema has. They are made to
// go wrong if a condition is copied to the wrong side of a join, or sees a real value.
type generator struct {
	*rand.Rand
	dialect classify.Dialect
	aliases int
}

// A generatedTable is something in FROM, with its columns of numbers and of text.
type generatedTable struct {
	name           string
	numbers, texts []string
}

var generatedTables = []generatedTable{
	{"customers", []string{"id", "tier", "tenant"}, []string{"name", "email", "phone", "nick"}},
	{"orders", []string{"id", "customer_id", "customer_id", "total"}, []string{"note"}},
	{"staff", []string{"id", "grade"}, []string{"email", "pin"}},
	{"members", []string{"id"}, nil},
}

func generateQuery(seed uint64, dialect classify.Dialect) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 15)), dialect: dialect}
	switch g.IntN(6) {
	case 0:
		return g.query(2, nil) + g.pick(" UNION ", " UNION ALL ") + g.query(1, nil)
	case 1:
		return "WITH w AS (" + g.query(1, nil) + ") SELECT w.n, c.email FROM w LEFT JOIN customers c ON c.id = w.n"
	default:
		return g.query(2, nil)
	}
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

// query returns a SELECT of a number n and a text t.
func (g *generator) query(depth int, outer []generatedTable) string {
	from, tables := g.from(depth, 1+g.IntN(3))
	number, text := g.number(tables), g.text(tables)
	where := ""
	for range g.IntN(3) {
		where += " AND " + g.condition(depth, append(tables[:len(tables):len(tables)], outer...))
	}
	where = strings.Replace(where, " AND ", " WHERE ", 1)
	if g.IntN(4) == 0 {
		return fmt.Sprintf("SELECT %s AS n, %s AS t FROM %s%s GROUP BY %[2]s", g.pick("count(*)", "max("+number+")"), text, from, where)
	}
	return fmt.Sprintf("SELECT %s%s AS n, %s AS t FROM %s%s", g.pick("", "DISTINCT "), number, text, from, where)
}

func (g *generator) from(depth, count int) (string, []generatedTable) {
	if count > 1 {
		split := 1 + g.IntN(count-1)
		left, lefts := g.from(depth, split)
		right, rights := g.from(depth, count-split)
		if len(rights) > 1 {
			right = "(" + right + ")"
		}
		kinds := []string{"JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN"}
		if g.dialect == classify.Postgres {
			kinds = append(kinds, "FULL JOIN")
		}
		both := slices.Concat(lefts, rights)
		on := lefts[0].name + "." + lefts[0].numbers[0] + " = " + g.number(rights)
		if g.IntN(2) == 0 {
			on += " AND " + g.condition(0, both)
		}
		return left + " " + g.pick(kinds...) + " " + right + " ON " + on, both
	}
	g.aliases++
	table := generatedTables[g.IntN(len(generatedTables)+2)%len(generatedTables)]
	if depth > 0 && g.IntN(5) == 0 {
		table = generatedTable{"(" + g.query(depth-1, nil) + ")", []string{"n"}, []string{"t"}}
	}
	alias := fmt.Sprint("t", g.aliases)
	g.aliases++
	return table.name + " " + alias, []generatedTable{{alias, table.numbers, table.texts}}
}

func (g *generator) number(tables []generatedTable) string {
	table := tables[g.IntN(len(tables))]
	return table.name + "." + g.pick(table.numbers...)
}

func (g *generator) text(tables []generatedTable) string {
	if table := tables[g.IntN(len(tables))]; len(table.texts) > 0 {
		return "concat(" + table.name + "." + g.pick(table.texts...) + ")"
	}
	return "concat(" + g.number(tables) + ")"
}

func (g *generator) condition(depth int, tables []generatedTable) string {
	number, value := g.number(tables), g.IntN(12)
	table := tables[g.IntN(len(tables))]
	switch kind := g.IntN(12); {
	case kind == 0 && depth > 0:
		return g.pick("", "NOT ") + "EXISTS (" + g.query(depth-1, tables) + ")"
	case kind == 1 && depth > 0:
		return number + " IN (SELECT n FROM (" + g.query(depth-1, nil) + ") s)"
	case kind == 2 && len(table.texts) > 0:
		return table.name + "." + g.pick(table.texts...) + g.pick(" LIKE 'user%'", " LIKE '***%'", " = 'secret'", " = '555-01102'", " > 'name 2'", " < 'user2'", " IS NULL")
	case kind == 3:
		return "(" + g.condition(depth, tables) + " OR " + g.condition(0, tables) + ")"
	case kind == 4:
		return number + g.pick(" IS NULL", " IS NOT NULL")
	case kind == 5:
		return fmt.Sprintf("%s %sIN (1, 2, %d, %d)", number, g.pick("", "NOT "), value, 3*value)
	case kind == 6:
		return fmt.Sprintf("%s BETWEEN %d AND %d", number, value/3, 4*value)
	case kind == 7:
		return number + " = " + g.number(tables)
	case kind == 8:
		return fmt.Sprint(value, g.pick(" < ", " >= ", " <> "), number)
	default:
		return fmt.Sprint(number, g.pick(" = ", " > ", " <= ", " > "), value/2)
	}
}
