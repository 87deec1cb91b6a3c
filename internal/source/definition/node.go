package definition

import "fmt"

type kind string

const (
	kindObject kind = "an object"
	kindList   kind = "a list"
	kindString kind = "a string"
	kindNumber kind = "a number"
	kindBool   kind = "true or false"
	kindNull   kind = "null"
)

// node is a value of either syntax, with its place.
type node struct {
	kind kind
	line int
	// text is the value of a scalar.
	text string
	// members are in the file's order, and may repeat a name.
	members []member
	items   []*node
}

type member struct {
	name  string
	line  int
	value *node
}

// lineError is a fault at a place in the file being read.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return e.message }

func errorAt(line int, format string, args ...any) *lineError {
	return &lineError{line: line, message: fmt.Sprintf(format, args...)}
}

func tooDeep(line, limit int) *lineError {
	return errorAt(line, "nested deeper than the limit (limits.nesting) of %d levels", limit)
}

// bytesPerValue bounds the values in a file by its size limit. A value takes some
// hundred bytes of memory, so a file of nothing but "1," would take gigabytes.
const bytesPerValue = 16

func tooMany(line int, limits Limits) *lineError {
	return errorAt(line, "more than %d values and comments, which is the limit (limits.file_size, at %d bytes each)", limits.values(), bytesPerValue)
}

// values leaves room for any one service, however small the size limit.
func (l Limits) values() int { return max(l.Bytes/bytesPerValue, 1<<16) }

// each returns the items of a list, or any other value as a list of one.
func (n *node) each() []*node {
	switch n.kind {
	case kindList:
		return n.items
	case kindNull:
		return nil
	}
	return []*node{n}
}

func (n *node) isEmpty() bool { return n.kind == kindNull || n.kind == kindString && n.text == "" }
