package consulwire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"
)

type jsonParser struct {
	text    []byte
	decoder *json.Decoder
	limits  Limits
	isBody  bool
	values  int
	// line is the line of the byte at offset.
	offset, line int
}

// ParseJSON parses a file, in which a key may be repeated.
func ParseJSON(text []byte, limits Limits) (*Node, *Problem) {
	return (&jsonParser{text: text, limits: limits}).parse()
}

// ParseBody parses the body of a call. It refuses what Consul would read in a way
// of its own: a repeated key, and anything after the first value.
func ParseBody(text []byte, nesting int) (*Node, error) {
	root, problem := (&jsonParser{text: text, limits: Limits{Nesting: nesting}.WithDefaults(), isBody: true}).parse()
	if problem != nil {
		return nil, problem
	}
	return root, nil
}

func (p *jsonParser) parse() (*Node, *Problem) {
	p.decoder, p.line = json.NewDecoder(bytes.NewReader(p.text)), 1
	p.decoder.UseNumber()
	root, err := p.value(1)
	if err != nil {
		return nil, err
	}
	if _, err := p.decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, ProblemAt(p.currentLine(), "more follows the end of the JSON value")
	}
	return root, nil
}

func (p *jsonParser) currentLine() int {
	if offset := int(p.decoder.InputOffset()); offset > p.offset {
		p.line += bytes.Count(p.text[p.offset:offset], []byte("\n"))
		p.offset = offset
	}
	return p.line
}

func (p *jsonParser) token() (json.Token, *Problem) {
	token, err := p.decoder.Token()
	switch {
	case err == nil:
		return token, nil
	case !p.isBody && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)):
		return nil, ProblemAt(1+bytes.Count(bytes.TrimRight(p.text, " \t\n"), []byte("\n")), "the file is cut off: its JSON does not end")
	}
	return nil, ProblemAt(p.currentLine(), "not JSON: %s", err)
}

func (p *jsonParser) value(depth int) (*Node, *Problem) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	n := &Node{Kind: KindNull, Line: p.currentLine()}
	p.values++
	if p.values > p.limits.Values() {
		if p.isBody {
			return nil, ProblemAt(n.Line, "it has more than %d values", p.limits.Values())
		}
		return nil, TooMany(n.Line, p.limits)
	}
	switch token := token.(type) {
	case string:
		n.Kind, n.Text = KindString, token
	case json.Number:
		n.Kind, n.Text = KindNumber, token.String()
	case bool:
		n.Kind, n.Text = KindBool, strconv.FormatBool(token)
	case json.Delim:
		if depth > p.limits.Nesting {
			return nil, TooDeep(n.Line, p.limits.Nesting)
		}
		n.Kind = KindList
		if token == '{' {
			n.Kind = KindObject
		}
		return n, p.contents(n, depth)
	}
	return n, nil
}

func (p *jsonParser) contents(n *Node, depth int) *Problem {
	seen := map[string]bool{}
	for p.decoder.More() {
		var m Member
		if n.Kind == KindObject {
			name, err := p.token()
			if err != nil {
				return err
			}
			m.Name, _ = name.(string)
			m.Line = p.currentLine()
			if seen[m.Name] {
				return ProblemAt(m.Line, "the key %q is repeated", m.Name)
			}
			if p.isBody {
				seen[m.Name] = true
			}
		}
		var err *Problem
		if m.Value, err = p.value(depth + 1); err != nil {
			return err
		}
		if n.Kind == KindObject {
			n.Members = append(n.Members, m)
		} else {
			n.Items = append(n.Items, m.Value)
		}
	}
	_, err := p.token()
	return err
}

// AnyNesting is for a text that has passed a limit already. It is the limit of encoding/json.
const AnyNesting = 10000
