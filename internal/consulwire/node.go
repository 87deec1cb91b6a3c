package consulwire

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// Kind is the type of a value, as a message names it.
type Kind string

// The kinds of value.
const (
	KindObject Kind = "an object"
	KindList   Kind = "a list"
	KindString Kind = "a string"
	KindNumber Kind = "a number"
	KindBool   Kind = "true or false"
	KindNull   Kind = "null"
)

// Node is a value of JSON or HCL, with its place.
type Node struct {
	Kind Kind
	Line int
	// Text is the value of a scalar.
	Text string
	// Members are in the file's order, and may repeat a name.
	Members []Member
	Items   []*Node
}

// Member is a key of an object, with its value.
type Member struct {
	Name  string
	Line  int
	Value *Node
}

// Problem is a fault at a place in the text being read.
type Problem struct {
	Line    int
	Message string
}

func (e *Problem) Error() string { return e.Message }

// ProblemAt formats a problem.
func ProblemAt(line int, format string, args ...any) *Problem {
	return &Problem{Line: line, Message: fmt.Sprintf(format, args...)}
}

// TooDeep is the problem of a text beyond [Limits.Nesting].
func TooDeep(line, limit int) *Problem {
	return ProblemAt(line, "nested deeper than the limit (limits.nesting) of %d levels", limit)
}

// bytesPerValue bounds the values in a file by its size limit. A value takes some
// hundred bytes of memory, so a file of nothing but "1," would take gigabytes.
const bytesPerValue = 16

// TooMany is the problem of a file beyond [Limits.Values].
func TooMany(line int, limits Limits) *Problem {
	return ProblemAt(line, "more than %d values and comments, which is the limit (limits.file_size, at %d bytes each)", limits.Values(), bytesPerValue)
}

// Values is the most that a text may hold. It leaves room for any one service, however small the size limit.
func (l Limits) Values() int { return max(l.Bytes/bytesPerValue, 1<<16) }

// Each returns the items of a list, or any other value as a list of one.
func (n *Node) Each() []*Node {
	switch n.Kind {
	case KindList:
		return n.Items
	case KindNull:
		return nil
	}
	return []*Node{n}
}

// Partition returns two objects with the members of n: those whose folded keys match, and the rest.
func (n *Node) Partition(matches func(key string) bool) (in, out *Node) {
	in, out = &Node{Kind: KindObject, Line: n.Line}, &Node{Kind: n.Kind, Line: n.Line}
	for _, m := range n.Members {
		if matches(Fold(m.Name)) {
			in.Members = append(in.Members, m)
		} else {
			out.Members = append(out.Members, m)
		}
	}
	return in, out
}

// IsEmpty reports whether n is null or the empty string.
func (n *Node) IsEmpty() bool { return n.Kind == KindNull || n.Kind == KindString && n.Text == "" }

// Limits bound one text. Zero means the default.
type Limits struct{ Bytes, Nesting int }

// WithDefaults returns l with its zero fields filled in.
func (l Limits) WithDefaults() Limits {
	return Limits{Bytes: cmp.Or(l.Bytes, 16<<20), Nesting: cmp.Or(l.Nesting, 64)}
}

// Tree returns n with the types of encoding/json, and its numbers as they were written.
func (n *Node) Tree() any {
	switch n.Kind {
	case KindObject:
		object := Object{}
		for _, m := range n.Members {
			object[m.Name] = m.Value.Tree()
		}
		return object
	case KindList:
		list := []any{}
		for _, item := range n.Items {
			list = append(list, item.Tree())
		}
		return list
	case KindNumber:
		return json.Number(n.Text)
	case KindBool:
		return n.Text == "true"
	case KindNull:
		return nil
	}
	return n.Text
}

func (n *Node) isZero() bool {
	return n.IsEmpty() || n.Kind == KindBool && n.Text == "false" || n.Kind == KindNumber && n.Text == "0"
}
