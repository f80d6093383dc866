package mcp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A searchable is a part of the catalog in which words can be looked for.
type searchable struct {
	// listing is a query that ends in a WHERE clause, and order breaks ties in it.
	listing, order string
	// The rest are expressions over a row. A match needs a word in name or comment. One in parent,
	// which may be empty, only ranks it higher.
	name, comment, parent string
}

type searchArguments struct {
	Query string `json:"query" jsonschema:"a few words or parts of names, such as: customer email"`
}

type foundColumn struct {
	Table string `json:"table" jsonschema:"as it is written in SQL"`
	column
	Comment string `json:"comment,omitempty"`
}

type searchResult struct {
	preface
	Tables  []table       `json:"tables" jsonschema:"the best match first"`
	Columns []foundColumn `json:"columns" jsonschema:"the best match first"`
}

const (
	mostWords        = 8
	mostFoundTables  = 20
	mostFoundColumns = 50
)

func (s *server) searchSchema(ctx context.Context, arguments searchArguments) (*searchResult, error) {
	words := searchWords(arguments.Query)
	if len(words) == 0 || len(words) > mostWords {
		return nil, fmt.Errorf("query takes from 1 to %d words of two letters or more, such as: customer email", mostWords)
	}
	tables, columns := newPage(mostFoundTables), newPage(mostFoundColumns)
	err := s.connected(ctx, func(conn connection) error {
		sql, params := s.search(s.tableSearch, words, tables.wanted())
		if err := conn.read(ctx, sql, params, tables); err != nil {
			return err
		}
		sql, params = s.search(s.columnSearch, words, columns.wanted())
		return conn.read(ctx, sql, params, columns)
	})
	if err != nil {
		return nil, err
	}
	result := &searchResult{preface: prefaceOf("The best matches are shown; use rarer words for others.", tables, columns), Tables: []table{}, Columns: []foundColumn{}}
	for _, row := range tables.rows {
		result.Tables = append(result.Tables, tableIn(row))
	}
	for _, row := range columns.rows {
		result.Columns = append(result.Columns, foundColumn{textOf(row[0]), column{textOf(row[1]), textOf(row[2])}, textOf(row[3])})
	}
	return result, nil
}

// searchWords drops a plural's s, so that "customers" also finds customer_id. It leaves out a lone
// ASCII letter, which is in nearly every name.
func searchWords(query string) (words []string) {
	separates := func(r rune) bool { return !unicode.In(r, unicode.Letter, unicode.Number, unicode.Mark) && r != '_' }
	for word := range strings.FieldsFuncSeq(query, separates) {
		if utf8.RuneCountInString(word) > 3 {
			word = strings.TrimSuffix(strings.TrimSuffix(word, "s"), "S")
		}
		if len(word) > 1 && !slices.Contains(words, word) {
			words = append(words, word)
		}
		if len(words) > mostWords {
			break
		}
	}
	return words
}

// search writes the query for one part of the catalog. The database ranks and cuts the list, so that
// a large catalog costs no more rows than a small one. A rare word counts for more than one that every
// table has. Then words in the name come first, and of two such names the shorter.
func (s *server) search(in searchable, words []string, limit int) (sql string, params []value) {
	// sum adds up a formula for each word. In it, @ is 1 if the word is in the text and 0 if not.
	sum := func(formula, text string) string {
		terms := make([]string, len(words))
		for i, word := range words {
			for terms[i] = formula; strings.Contains(terms[i], "@"); {
				params = append(params, word)
				terms[i] = strings.Replace(terms[i], "@", "SIGN(POSITION(LOWER("+s.placeholder(len(params))+") IN LOWER("+text+")))", 1)
			}
		}
		return strings.Join(terms, " + ")
	}
	own := "CONCAT(" + in.name + ", ' ', " + in.comment + ")"
	matches := sum("@", own)
	rank := sum("@ / LN(2 + SUM(@) OVER ())", "CONCAT("+own+", ' ', "+in.parent+")")
	inName := sum("@", in.name)
	return fmt.Sprintf("%s AND %s > 0\nORDER BY %s DESC, %s DESC, CHAR_LENGTH(%s), %s LIMIT %d", in.listing, matches, rank, inName, in.name, in.order, limit), params
}
