package definition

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
	values  int
	// line is the line of the byte at offset.
	offset, line int
}

func parseJSON(text []byte, limits Limits) (*node, *lineError) {
	p := &jsonParser{text: text, decoder: json.NewDecoder(bytes.NewReader(text)), limits: limits, line: 1}
	p.decoder.UseNumber()
	root, err := p.value(1)
	if err != nil {
		return nil, err
	}
	if _, err := p.decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errorAt(p.currentLine(), "more follows the end of the JSON value")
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

func (p *jsonParser) token() (json.Token, *lineError) {
	token, err := p.decoder.Token()
	switch {
	case err == nil:
		return token, nil
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errorAt(1+bytes.Count(bytes.TrimRight(p.text, " \t\n"), []byte("\n")), "the file is cut off: its JSON does not end")
	}
	return nil, errorAt(p.currentLine(), "not JSON: %s", err)
}

func (p *jsonParser) value(depth int) (*node, *lineError) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	n := &node{kind: kindNull, line: p.currentLine()}
	if p.values++; p.values > p.limits.values() {
		return nil, tooMany(n.line, p.limits)
	}
	switch token := token.(type) {
	case string:
		n.kind, n.text = kindString, token
	case json.Number:
		n.kind, n.text = kindNumber, token.String()
	case bool:
		n.kind, n.text = kindBool, strconv.FormatBool(token)
	case json.Delim:
		if depth > p.limits.Nesting {
			return nil, tooDeep(n.line, p.limits.Nesting)
		}
		if n.kind = kindList; token == '{' {
			n.kind = kindObject
		}
		return n, p.contents(n, depth)
	}
	return n, nil
}

func (p *jsonParser) contents(n *node, depth int) *lineError {
	for p.decoder.More() {
		var m member
		if n.kind == kindObject {
			name, err := p.token()
			if err != nil {
				return err
			}
			m.name, _ = name.(string)
			m.line = p.currentLine()
		}
		var err *lineError
		if m.value, err = p.value(depth + 1); err != nil {
			return err
		}
		if n.kind == kindObject {
			n.members = append(n.members, m)
		} else {
			n.items = append(n.items, m.value)
		}
	}
	_, err := p.token()
	return err
}
