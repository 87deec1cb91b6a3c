package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	// itemBytes is what a place in an array costs, and termBytes a new value in it.
	itemBytes = 16
	termBytes = 96
	// unfoldedBytes is what a value costs as a Go value or as text, besides its characters.
	unfoldedBytes = 32
	// maxValueDepth is that of encoding/json.
	maxValueDepth = 10_000
	// maxWidth is the most that package fmt pads a value.
	maxWidth = 10_000_000
	// boundless is past any limit, and small enough to multiply.
	boundless = 1 << 50
)

// unfolding measures a value as if no part of it were shared.
type unfolding struct {
	limit, bytes, values int64
	deepest              int
}

func unfold(value ast.Value, limit int64) unfolding {
	u := unfolding{limit: limit}
	u.add(value, 0)
	return u
}

// add reports whether the limit is passed.
func (u *unfolding) add(value ast.Value, depth int) bool {
	u.bytes, u.values, u.deepest = u.bytes+unfoldedBytes, u.values+1, max(u.deepest, depth)
	if depth > maxValueDepth {
		u.bytes = boundless
		return true
	}
	addInner := func(term *ast.Term) bool { return u.add(term.Value, depth+1) }
	switch value := value.(type) {
	case ast.String:
		u.bytes += int64(len(value))
	case ast.Number:
		u.bytes += int64(len(value))
	case *ast.Array:
		value.Until(addInner)
	case ast.Set:
		value.Until(addInner)
	case ast.Object:
		value.Until(func(key, member *ast.Term) bool { return addInner(key) || addInner(member) })
	}
	return u.bytes > u.limit
}

func ofUnfolding(operand int, copies int64) estimate {
	return func(operands []*ast.Term, limit int64) int64 {
		return copies * unfold(operands[operand].Value, limit).bytes
	}
}

func ofIndentedJSON(operands []*ast.Term, limit int64) int64 {
	u := unfold(operands[0].Value, limit)
	indent := unfold(operands[1].Value, limit).bytes - unfoldedBytes*(1+2*countItems(operands[1])) // the texts of the options
	return 2*u.bytes + min(u.values*int64(u.deepest+1), limit)*min(max(indent, 1), limit)
}

func ofText(bytesPerByte int64) estimate {
	return func(operands []*ast.Term, _ int64) (bytes int64) {
		for _, operand := range operands {
			bytes += bytesPerByte * lengthOf(operand)
		}
		return bytes
	}
}

func ofShift(operands []*ast.Term, _ int64) int64 {
	number, _ := operands[1].Value.(ast.Number)
	bits, _ := strconv.ParseFloat(string(number), 64)
	return int64(min(max(bits, 0), boundless))
}

func ofConcat(operands []*ast.Term, _ int64) (bytes int64) {
	forEachItem(operands[1], func(item *ast.Term) { bytes += lengthOf(operands[0]) + lengthOf(item) })
	return 2 * bytes
}

func ofSprintf(operands []*ast.Term, limit int64) int64 {
	return 3 * formattedBytes(textOf(operands[0]), unfold(operands[1].Value, limit).bytes)
}

// formattedBytes bounds what package fmt makes of a format and of arguments of some size.
func formattedBytes(format string, argumentBytes int64) int64 {
	bytes, inVerb, width := int64(len(format))+argumentBytes, false, int64(0)
	for _, c := range []byte(format) {
		if inVerb && '0' <= c && c <= '9' {
			width = min(10*width+int64(c-'0'), maxWidth)
			continue
		}
		bytes, width = min(bytes+width, boundless), 0
		switch {
		case !inVerb:
			inVerb = c == '%'
		case c == '*':
			width = maxWidth / 10
		case c == '[': // it uses an argument again
			bytes += argumentBytes
		default:
			inVerb = strings.IndexByte("+-# .]", c) >= 0
		}
	}
	return bytes
}

// ofTemplate renders the template without keeping the text, since nothing else tells how long that is.
func ofTemplate(operands []*ast.Term, limit int64) int64 {
	made := textCounter{limit: limit, bytes: unfold(operands[1].Value, limit).bytes}
	var values map[string]any
	if made.bytes > limit || ast.As(operands[1].Value, &values) != nil {
		return made.bytes
	}
	// A template can build a text in a variable with these.
	counted := func(format func(...any) string) func(...any) (string, error) {
		return func(args ...any) (string, error) {
			text := format(args...)
			return text, made.add(len(text))
		}
	}
	functions := template.FuncMap{
		"print": counted(fmt.Sprint), "println": counted(fmt.Sprintln),
		"html": counted(template.HTMLEscaper), "js": counted(template.JSEscaper), "urlquery": counted(template.URLQueryEscaper),
		"printf": func(format string, args ...any) (string, error) {
			text := fmt.Sprintf(format, args...)
			return text, made.add(len(text))
		},
	}
	if parsed, err := template.New("").Funcs(functions).Parse(textOf(operands[0])); err == nil {
		_ = parsed.Execute(&made, values) // the built-in reports what is wrong with it
	}
	return made.bytes
}

// textCounter is a writer that keeps only the cost of what it gets.
type textCounter struct{ limit, bytes int64 }

func (c *textCounter) Write(p []byte) (int, error) { return len(p), c.add(len(p)) }

func (c *textCounter) add(length int) error {
	c.bytes += 4 * int64(length)
	if c.bytes > c.limit {
		return errors.New("too long")
	}
	return nil
}

func ofReplace(operands []*ast.Term, _ int64) int64 {
	return 3 * (lengthOf(operands[0]) + countIn(textOf(operands[0]), textOf(operands[1]))*lengthOf(operands[2]))
}

func ofReplaceN(operands []*ast.Term, _ int64) int64 {
	bytes := lengthOf(operands[1])
	if pairs, isObject := operands[0].Value.(ast.Object); isObject {
		pairs.Foreach(func(old, replacement *ast.Term) {
			bytes += countIn(textOf(operands[1]), textOf(old)) * lengthOf(replacement)
		})
	}
	return 3 * bytes
}

func ofRegexReplace(operands []*ast.Term, _ int64) int64 {
	text, replacement := textOf(operands[0]), textOf(operands[2])
	copies := 3 * (1 + countIn(replacement, "$"))
	return copies*int64(len(text)) + bytesOfMatches(textOf(operands[1]), text, termBytes+3*int64(len(replacement)))
}

func ofMatches(operands []*ast.Term, _ int64) int64 {
	pattern := textOf(operands[0])
	return bytesOfMatches(pattern, textOf(operands[1]), termBytes*(1+countIn(pattern, "(")))
}

// bytesOfMatches counts the matches only if a match at every place would cost much.
func bytesOfMatches(pattern, text string, bytesPerMatch int64) (bytes int64) {
	if most := int64(len(text)+1) * bytesPerMatch; most < lookBytes {
		return most
	}
	if compiled, err := regexp.Compile(pattern); err == nil {
		compiled.ReplaceAllStringFunc(text, func(string) string {
			bytes += bytesPerMatch
			return ""
		})
	}
	return bytes
}

func ofSplit(operands []*ast.Term, _ int64) int64 {
	return termBytes * countIn(textOf(operands[0]), textOf(operands[1]))
}

func ofArrayConcat(operands []*ast.Term, _ int64) int64 {
	return itemBytes * (countItems(operands[0]) + countItems(operands[1]))
}

func ofFlatten(operands []*ast.Term, _ int64) (bytes int64) {
	forEachItem(operands[0], func(item *ast.Term) { bytes += itemBytes * countItems(item) })
	return bytes
}

// ofReachable measures the queue of OPA's search, which has a node once for each shortest way to it.
func ofReachable(operands []*ast.Term, limit int64) (bytes int64) {
	reached, ways := map[string]bool{}, map[string]int64{}
	var queue []*ast.Term
	enqueue := func(node *ast.Term, times int64) {
		if name := node.String(); !reached[name] {
			if ways[name] == 0 {
				queue = append(queue, node)
			}
			ways[name], bytes = ways[name]+times, bytes+itemBytes*times
		}
	}
	forEachItem(operands[1], func(node *ast.Term) { enqueue(node, 1) })
	for ; len(queue) > 0 && bytes <= limit; queue = queue[1:] {
		name := queue[0].String()
		reached[name] = true
		if edges := operands[0].Get(queue[0]); edges != nil {
			forEachItem(edges, func(next *ast.Term) { enqueue(next, ways[name]) })
		}
	}
	return bytes
}

// ofPaths follows each path without a cycle, as the built-in does.
func ofPaths(operands []*ast.Term, limit int64) (bytes int64) {
	onPath := map[string]bool{}
	var follow func(node *ast.Term)
	follow = func(node *ast.Term) {
		name, edges := node.String(), operands[0].Get(node)
		bytes += termBytes + itemBytes*int64(len(onPath))
		if edges != nil && !onPath[name] && bytes <= limit {
			onPath[name] = true
			forEachItem(edges, follow)
			delete(onPath, name)
		}
	}
	forEachItem(operands[1], follow)
	return bytes
}
