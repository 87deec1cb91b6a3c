package definition

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

// hclConverter turns HCL 1, which Consul reads, into nodes.
type hclConverter struct {
	// line is that of the token being converted.
	line     int
	maxDepth int
}

func parseHCL(text []byte, limits Limits) (root *consulwire.Node, failure *consulwire.Problem) {
	c := &hclConverter{line: 1, maxDepth: limits.Nesting}
	defer func() {
		// The library panics on a number that is too large and on some escapes,
		// quoting the value, which may be a secret.
		if r := recover(); r != nil {
			root, failure = nil, consulwire.ProblemAt(c.line, "not HCL: a number is out of range, or a string has a bad escape or an unclosed ${")
			if known, ok := r.(*consulwire.Problem); ok {
				failure = known
			}
		}
	}()
	if err := checkTokens(text, limits); err != nil {
		return nil, err
	}
	file, err := parser.ParseDontErrorOnDuplicateKeys(text)
	if positioned, ok := errors.AsType[*parser.PosError](err); ok {
		return nil, syntaxError(positioned.Pos.Line, positioned.Err)
	} else if err != nil {
		return nil, syntaxError(1, err)
	}
	return c.object(file.Node.(*ast.ObjectList), 1, 1), nil
}

const noAssignment = `not HCL: a key needs "=" and a value, or a block`

// syntaxError rewords the parser's errors that quote the text, which may be a secret.
func syntaxError(line int, err error) *consulwire.Problem {
	switch message := err.Error(); {
	case strings.HasPrefix(message, "key '") || strings.HasPrefix(message, "nested object expected"):
		return consulwire.ProblemAt(line, noAssignment)
	case strings.HasPrefix(message, "Unknown token"):
		return consulwire.ProblemAt(line, "not HCL: a value is expected here")
	}
	return consulwire.ProblemAt(line, "not HCL: %s", err)
}

// checkTokens finds what the parser does not: it drops a key without a value,
// accepts some unclosed brackets, and recurses without bound.
func checkTokens(text []byte, limits Limits) (failure *consulwire.Problem) {
	s := scanner.New(text)
	s.Error = func(at token.Pos, message string) {
		if failure == nil {
			failure = consulwire.ProblemAt(at.Line, "not HCL: %s", message)
		}
	}
	var open []token.Token
	var previous token.Token
	afterKey, values := false, 0
	isWord := func(t token.Token) bool { return t.Type == token.IDENT || t.Type == token.STRING }
	for t := s.Scan(); failure == nil; t = s.Scan() {
		startsValue := t.Type.IsLiteral() || t.Type == token.LBRACE || t.Type == token.LBRACK
		if startsValue && t.Type != token.IDENT || t.Type == token.COMMENT || afterKey && isWord(t) {
			values++
		}
		switch {
		case values > limits.Values():
			return consulwire.TooMany(t.Pos.Line, limits)
		case t.Type == token.COMMENT:
			continue
		case previous.Type == token.ASSIGN && t.Type == token.IDENT && t.Pos.Line == previous.Pos.Line:
			return consulwire.ProblemAt(t.Pos.Line, "not HCL: a string needs double quotes")
		case previous.Type == token.ASSIGN && !startsValue:
			return consulwire.ProblemAt(previous.Pos.Line, `a value is missing after "="; is the file cut off?`)
		case t.Type == token.EOF && len(open) > 0:
			return consulwire.ProblemAt(previous.Pos.Line, "the file is cut off: the %q of line %d is never closed", open[len(open)-1].Text, open[len(open)-1].Pos.Line)
		case t.Type == token.EOF:
			return nil
		case afterKey && (t.Type == token.RBRACE || isWord(t) && t.Pos.Line > previous.Pos.Line):
			// The parser would take the next block for a part of this key.
			return consulwire.ProblemAt(previous.Pos.Line, noAssignment)
		case t.Type == token.LBRACE || t.Type == token.LBRACK:
			open = append(open, t)
			if len(open) >= limits.Nesting {
				return consulwire.TooDeep(t.Pos.Line, limits.Nesting)
			}
		case t.Type == token.RBRACE || t.Type == token.RBRACK:
			if len(open) == 0 || (open[len(open)-1].Type == token.LBRACE) != (t.Type == token.RBRACE) {
				return consulwire.ProblemAt(t.Pos.Line, "not HCL: this %q closes nothing", t.Text)
			}
			open = open[:len(open)-1]
		}
		inList := len(open) > 0 && open[len(open)-1].Type == token.LBRACK
		previous, afterKey = t, isWord(t) && previous.Type != token.ASSIGN && !inList
	}
	return failure
}

func (c *hclConverter) object(list *ast.ObjectList, line, depth int) *consulwire.Node {
	n := &consulwire.Node{Kind: consulwire.KindObject, Line: line}
	for _, item := range list.Items {
		line := item.Pos().Line
		if depth+len(item.Keys)-1 > c.maxDepth {
			panic(consulwire.TooDeep(line, c.maxDepth))
		}
		// `a "b" { … }` is short for `a { b { … } }`.
		value := c.value(item.Val, depth+len(item.Keys))
		for _, key := range slices.Backward(item.Keys[1:]) {
			value = &consulwire.Node{Kind: consulwire.KindObject, Line: line, Members: []consulwire.Member{{Name: c.text(key.Token), Line: line, Value: value}}}
		}
		n.Members = append(n.Members, consulwire.Member{Name: c.text(item.Keys[0].Token), Line: line, Value: value})
	}
	return n
}

func (c *hclConverter) value(v ast.Node, depth int) *consulwire.Node {
	switch v := v.(type) {
	case *ast.ObjectType:
		return c.object(v.List, v.Pos().Line, depth)
	case *ast.ListType:
		n := &consulwire.Node{Kind: consulwire.KindList, Line: v.Pos().Line}
		for _, item := range v.List {
			n.Items = append(n.Items, c.value(item, depth+1))
		}
		return n
	case *ast.LiteralType:
		n := &consulwire.Node{Kind: consulwire.KindString, Line: v.Pos().Line, Text: c.text(v.Token)}
		switch v.Token.Type {
		case token.NUMBER, token.FLOAT:
			n.Kind = consulwire.KindNumber
		case token.BOOL:
			n.Kind = consulwire.KindBool
		}
		return n
	}
	panic(consulwire.ProblemAt(c.line, "a value is missing"))
}

func (c *hclConverter) text(t token.Token) string {
	c.line = t.Pos.Line
	return fmt.Sprint(t.Value())
}
