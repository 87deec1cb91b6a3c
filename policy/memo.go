package policy

import (
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/open-policy-agent/opa/v1/ast"
)

const (
	// memoBytes bounds one memo. A full one starts again.
	memoBytes = 512 << 10
	// memoOverhead is about what an entry takes besides its answer.
	memoOverhead = 128
)

// memo has the answers of one phase of a policy, by the fields of the input that it reads.
// Its rules, data and parameters never change, and the built-ins that are on follow from their arguments.
type memo struct {
	fields []ast.Ref

	mu      sync.Mutex
	answers map[memoKey][]byte
	bytes   int
}

// memoKey is a digest, so that a memo keeps no input.
type memoKey [sha256.Size]byte

func (m *memo) get(key memoKey) (answer []byte, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	answer, found = m.answers[key]
	return answer, found
}

func (m *memo) put(key memoKey, answer []byte) {
	size := memoOverhead + len(answer)
	if size > memoBytes {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.answers == nil || m.bytes+size > memoBytes {
		m.answers, m.bytes = map[memoKey][]byte{}, 0
	}
	m.answers[key] = answer
	m.bytes += size
}

func (m *memo) keyOf(in sharedInput) memoKey {
	text := make([]byte, 0, 1024)
	for _, field := range m.fields {
		text = appendField(text, in.document, field[1:])
	}
	return sha256.Sum256(text)
}

// appendField writes the value at a path. Where the path leads nowhere, it writes how far it got.
func appendField(text []byte, value ast.Value, path ast.Ref) []byte {
	for _, name := range path {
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
