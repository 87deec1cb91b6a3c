package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"
)

// A memo keeps the memoAnswers that were used last, and none longer than memoAnswerBytes.
const (
	memoAnswers     = 2048
	memoAnswerBytes = 4 << 10
)

// memo has the answers of one phase of a policy, by the fields of the input that it reads.
// Its rules, data and parameters never change, and the built-ins that are on follow from their arguments.
type memo struct {
	fields  memoFields
	answers *lru.Cache[memoKey, answer]
}

// memoKey is a digest, so that a memo keeps no input.
type memoKey [sha256.Size]byte

func newMemo(fields memoFields) *memo {
	answers, _ := lru.New[memoKey, answer](memoAnswers) // it fails only on a size below 1
	return &memo{fields: fields, answers: answers}
}

func (m *memo) put(key memoKey, said answer) {
	if said.bytes <= memoAnswerBytes {
		m.answers.Add(key, said)
	}
}

// keyOf returns the key of an answer for which the endpoint was not read.
func (m *memo) keyOf(in sharedInput) memoKey {
	text := strconv.AppendBool(make([]byte, 0, 1024), m.fields.testsForNoPort && hasNoPort(in))
	return digestOf(text, in, m.fields.common)
}

// withEndpoint turns such a key into that of an answer for which it was.
func (m *memo) withEndpoint(key memoKey, in sharedInput) memoKey {
	return digestOf(append(make([]byte, 0, 128), key[:]...), in, m.fields.endpoint)
}

// get takes a key of [memo.keyOf], and finds either kind of answer.
func (m *memo) get(key memoKey, in sharedInput) (answer, bool) {
	if said, found := m.answers.Get(key); found || len(m.fields.endpoint) == 0 {
		return said, found
	}
	return m.answers.Get(m.withEndpoint(key, in))
}

func digestOf(text []byte, in sharedInput, fields []ast.Ref) memoKey {
	for _, field := range fields {
		text = appendField(text, in.document, field[1:])
	}
	return sha256.Sum256(text)
}

// appendField writes the value at a path. Where the path leads nowhere, it writes how far it got.
func appendField(text []byte, value ast.Value, path ast.Ref) []byte {
	for _, name := range path {
		if list, isList := value.(*ast.Array); isList && name == sizeKey {
			return appendSize(text, '#', list.Len())
		}
		object, isObject := value.(ast.Object)
		if !isObject {
			break
		}
		member := object.Get(name)
		if member == nil {
			return append(text, '?')
		}
		text, value = append(text, '.'), member.Value
	}
	return appendValue(text, value)
}

// appendValue writes a value of the input so that no two have the same text, nor one the start of another's.
func appendValue(text []byte, value ast.Value) []byte {
	switch value := value.(type) {
	case ast.String:
		return append(appendSize(text, '"', len(value)), value...)
	case *ast.Array:
		text = appendSize(text, '[', value.Len())
		for i := range value.Len() {
			text = appendValue(text, value.Elem(i).Value)
		}
		return text
	case ast.Object:
		text = appendSize(text, '{', value.Len())
		for _, key := range value.Keys() {
			text = appendValue(appendValue(text, key.Value), value.Get(key).Value)
		}
		return text
	}
	word := value.String()
	return append(appendSize(text, '=', len(word)), word...)
}

func appendSize(text []byte, kind byte, size int) []byte {
	return binary.AppendUvarint(append(text, kind), uint64(size))
}
