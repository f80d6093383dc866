package named

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/selectgate/selectgate/classify"
)

const (
	// MaxItems bounds a list.
	MaxItems = 1000
	// A number has at most so many digits before and after its point, which is what MySQL's DECIMAL holds.
	maxWhole, maxFraction = 35, 30

	timestampLayout = "2006-01-02 15:04:05.999999"
)

// Types lists the types of parameter.
var Types = []classify.ParameterType{
	classify.TypeString, classify.TypeInteger, classify.TypeNumber, classify.TypeBoolean, classify.TypeDate, classify.TypeTimestamp,
}

// Read returns the Items of the value that an argument stands for, or else the rest of a sentence
// that says what is wrong with it.
func Read(p *classify.Parameter, argument Argument) (items []string, fault string) {
	if p.List && argument.Form == Quoted {
		argument = parseList(argument.Text)
	}
	switch {
	case argument.Form == Null && p.Optional:
		return p.Default, ""
	case argument.Form == Null:
		return nil, "is missing"
	case p.List && argument.Form != List:
		return nil, "is not a list"
	case len(argument.Items) > MaxItems:
		return nil, "has too many items"
	case !p.List:
		argument.Items = []Argument{argument}
	}
	items = make([]string, len(argument.Items))
	for i, item := range argument.Items {
		if items[i], fault = readItem(p, item); fault != "" {
			return nil, fault
		}
	}
	return items, ""
}

func readItem(p *classify.Parameter, argument Argument) (value, fault string) {
	value, ok := Plain(p.Type, argument.Text)
	switch {
	case argument.Form == Expression, argument.Form == Bound:
		return "", "must be a literal or a placeholder by itself"
	case !ok, argument.Form != Quoted && (argument.Form != Bare || p.Type == classify.TypeString):
		return "", "is of the wrong type"
	case p.Min != "" && Compare(p.Type, value, p.Min) < 0, p.Max != "" && Compare(p.Type, value, p.Max) > 0:
		return "", "is out of bounds"
	case p.MaxLength > 0 && int64(utf8.RuneCountInString(value)) > p.MaxLength:
		return "", "is too long"
	case len(p.Values) > 0 && !slices.Contains(p.Values, value):
		return "", "is not an allowed value"
	default:
		return value, ""
	}
}

// Every text that these match is read by the servers as we read it, or is an error there. Drivers add
// an offset to a date, which means nothing, and a midnight.
var (
	numberForm    = regexp.MustCompile(`^[-+]?(\d{1,65}(\.\d{0,65})?|\.\d{1,65})([eE][-+]?\d{1,2})?$`)
	dateForm      = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[ T]00:00:00(?:\.0{1,6})?)? ?(?:Z|[-+]\d\d(?::\d\d)?)?$`)
	timestampForm = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d:\d\d(?:\.\d{1,6})?)(?:Z|\+00(?::00)?)?)?$`)

	booleans = map[string]string{"true": "true", "t": "true", "1": "true", "false": "false", "f": "false", "0": "false"}
)

// Plain returns a value in its one plain spelling, and reports whether it is of the type.
func Plain(kind classify.ParameterType, text string) (string, bool) {
	switch kind {
	case classify.TypeString: // a byte that the client's encoding lacks has become RuneError
		return text, !strings.ContainsRune(text, 0) && !strings.ContainsRune(text, utf8.RuneError)
	case classify.TypeInteger, classify.TypeNumber:
		return plainNumber(kind, text)
	case classify.TypeBoolean:
		value, ok := booleans[strings.ToLower(text)]
		return value, ok
	case classify.TypeDate:
		if parts := dateForm.FindStringSubmatch(text); parts != nil {
			return plainTime(time.DateOnly, parts[1])
		}
	case classify.TypeTimestamp:
		if parts := timestampForm.FindStringSubmatch(text); parts != nil && parts[2] == "" {
			return plainTime(timestampLayout, parts[1]+" 00:00:00")
		} else if parts != nil {
			return plainTime(timestampLayout, parts[1]+" "+parts[2])
		}
	}
	return "", false
}

func plainNumber(kind classify.ParameterType, text string) (string, bool) {
	if !numberForm.MatchString(text) {
		return "", false
	}
	number, ok := new(big.Rat).SetString(text)
	if !ok {
		return "", false
	}
	fraction, _ := number.FloatPrec() // a decimal's is exact
	text = number.FloatString(fraction)
	if kind == classify.TypeInteger {
		return text, number.IsInt() && number.Num().IsInt64()
	}
	whole, _, _ := strings.Cut(strings.TrimPrefix(text, "-"), ".")
	return text, len(whole) <= maxWhole && fraction <= maxFraction
}

func plainTime(layout, text string) (string, bool) {
	moment, err := time.Parse(layout, text)
	return moment.Format(layout), err == nil && moment.Year() > 0
}

// Compare orders two plain values of a type.
func Compare(kind classify.ParameterType, a, b string) int {
	if kind != classify.TypeInteger && kind != classify.TypeNumber {
		return strings.Compare(a, b)
	}
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	return x.Cmp(y)
}

// arrayItem matches one item of a PostgreSQL array and what ends it, in the forms that drivers write.
var (
	arrayItem = regexp.MustCompile(`(?s)^ *(?:"((?:[^"\\]|\\.)*)"|([^\s\v{}",\\](?:[^{}",\\]*[^\s\v{}",\\])?)) *(?:,|}$)`)
	escaped   = regexp.MustCompile(`(?s)\\(.)`)
)

// parseList reads a JSON array or a PostgreSQL one. It stops once there are too many items.
func parseList(text string) Argument {
	list := Argument{Form: List}
	if strings.HasPrefix(text, "[") {
		return parseJSON(text)
	} else if text == "{}" {
		return list
	}
	rest, ok := strings.CutPrefix(text, "{")
	if !ok || !strings.HasSuffix(rest, "}") {
		return Argument{}
	}
	for rest != "" && len(list.Items) <= MaxItems {
		parts := arrayItem.FindStringSubmatch(rest)
		if parts == nil {
			return Argument{}
		}
		item := Argument{Form: Quoted, Text: escaped.ReplaceAllString(parts[1], "$1") + parts[2]}
		if strings.EqualFold(parts[2], "null") {
			item.Form = Null
		}
		list.Items, rest = append(list.Items, item), rest[len(parts[0]):]
	}
	return list
}

func parseJSON(text string) Argument {
	list, decoder := Argument{Form: List}, json.NewDecoder(strings.NewReader(text))
	if _, err := decoder.Token(); err != nil || !json.Valid([]byte(text)) {
		return Argument{}
	}
	for decoder.More() && len(list.Items) <= MaxItems {
		var raw json.RawMessage
		if decoder.Decode(&raw) != nil {
			return Argument{}
		}
		item := Argument{Form: Bare, Text: string(raw)}
		if raw[0] == '"' && json.Unmarshal(raw, &item.Text) == nil {
			item.Form = Quoted
		}
		list.Items = append(list.Items, item)
	}
	return list
}

var typeNames = map[classify.ParameterType]string{
	classify.TypeString: "a string", classify.TypeInteger: "an integer", classify.TypeNumber: "a number", classify.TypeBoolean: "true or false",
	classify.TypeDate: "a date as 'YYYY-MM-DD'", classify.TypeTimestamp: "a timestamp as 'YYYY-MM-DD HH:MM:SS' with no time zone",
}

// Allowed describes the arguments that a parameter takes.
func Allowed(p *classify.Parameter) string {
	text := typeNames[p.Type]
	switch {
	case len(p.Values) > 0:
		text = fmt.Sprintf("one of %q", p.Values)
	case p.Min != "" && p.Max != "":
		text += ", from " + p.Min + " to " + p.Max
	case p.Min != "":
		text += ", at least " + p.Min
	case p.Max != "":
		text += ", at most " + p.Max
	case p.MaxLength > 0:
		text += fmt.Sprintf(" of at most %d characters", p.MaxLength)
	}
	if p.List {
		return fmt.Sprintf("a list of up to %d items, such as the string '[1, 2]', each of which is %s", MaxItems, text)
	}
	return text
}
