package policy

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
)

// termByJSON returns the Rego value of a Go value's JSON.
func termByJSON(value any) (*ast.Term, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	reader := termReader{rest: string(data) + ","} // the comma ends a number or a word
	return reader.term(), nil
}

// termReader turns JSON into Rego values, without the maps that a decoder would build between
// them. It takes only what json.Marshal has written, which is valid and has no white space.
type termReader struct {
	rest string
	// members is a stack, with those of the objects that are open.
	members [][2]*ast.Term
}

func (r *termReader) term() *ast.Term {
	switch r.rest[0] {
	case '{':
		return r.object()
	case '[':
		var items []*ast.Term
		for r.hasNext(']') {
			items = append(items, r.term())
		}
		return ast.ArrayTerm(items...)
	case '"':
		return ast.InternedTerm(r.text())
	}
	end := strings.IndexAny(r.rest, ",]}")
	word := r.rest[:end]
	r.rest = r.rest[end:]
	switch word {
	case "null":
		return ast.NullTerm()
	case "true", "false":
		return ast.InternedTerm(word == "true")
	}
	return ast.NumberTerm(json.Number(word))
}

func (r *termReader) object() *ast.Term {
	start := len(r.members)
	for r.hasNext('}') {
		key := r.term()
		r.rest = r.rest[1:] // the colon
		value := r.term()
		r.members = append(r.members, ast.Item(key, value))
	}
	object := ast.NewObjectWithCapacity(len(r.members) - start)
	for _, member := range r.members[start:] {
		object.Insert(member[0], member[1]) // two keys that are not UTF-8 may have become one
	}
	r.members = r.members[:start]
	return ast.NewTerm(object)
}

// hasNext steps over an opening bracket or a comma, or over the end of the list or object.
func (r *termReader) hasNext(closing byte) bool {
	passed := r.rest[0]
	r.rest = r.rest[1:]
	if passed == closing {
		return false
	}
	if r.rest[0] == closing {
		r.rest = r.rest[1:]
		return false
	}
	return true
}

func (r *termReader) text() string {
	end, isEscaped := 1, false
	for ; r.rest[end] != '"'; end++ {
		if r.rest[end] == '\\' {
			isEscaped = true
			end++
		}
	}
	quoted := r.rest[:end+1]
	r.rest = r.rest[end+1:]
	if !isEscaped && utf8.ValidString(quoted) {
		return quoted[1:end]
	}
	var text string
	_ = json.Unmarshal([]byte(quoted), &text) // it is a valid string
	return text
}
