package guest

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// scanner reads JSON. After its first error it is at the end of its data, so
// every loop stops. null reads as the zero value.
type scanner struct {
	data string
	at   int
	err  error
}

func (s *scanner) fail(want string) {
	if s.err == nil {
		s.err = errors.New("the input is not what the ABI promises: expected " + want + " at byte " + strconv.Itoa(s.at))
	}
	s.at = len(s.data)
}

// peek returns the next byte that is not white space, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

func (s *scanner) skip(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

func (s *scanner) expect(c byte) bool {
	found := s.skip(c)
	if !found {
		s.fail(string(c))
	}
	return found
}

func (s *scanner) word(w string) bool {
	if s.peek() != w[0] || !strings.HasPrefix(s.data[s.at:], w) {
		return false
	}
	s.at += len(w)
	return true
}

// open enters an object or a list, and reports whether it has a first member.
func (s *scanner) open(start, end byte) bool {
	return !s.word("null") && s.expect(start) && !s.skip(end)
}

// next reports whether another member follows.
func (s *scanner) next(end byte) bool {
	return !s.skip(end) && s.expect(',')
}

func (s *scanner) key() string {
	name := s.text()
	s.expect(':')
	return name
}

func (s *scanner) text() string {
	if !s.skip('"') {
		if !s.word("null") {
			s.fail("a string")
		}
		return ""
	}
	data, start := s.data, s.at
	for i := start; i < len(data); i++ {
		switch data[i] {
		case '"':
			s.at = i + 1
			return data[start:i]
		case '\\':
			return s.escapedText()
		}
	}
	s.fail(`"`)
	return ""
}

func (s *scanner) escapedText() string {
	var text []byte
	for s.at < len(s.data) {
		c := s.data[s.at]
		s.at++
		switch {
		case c == '"':
			return string(text)
		case c != '\\' || s.at == len(s.data):
			text = append(text, c)
		case s.data[s.at] == 'u':
			text = utf8.AppendRune(text, s.escapedRune())
		default:
			i := strings.IndexByte(`"\/bfnrt`, s.data[s.at])
			if i < 0 {
				s.fail("an escape")
				return ""
			}
			text = append(text, "\"\\/\b\f\n\r\t"[i])
			s.at++
		}
	}
	s.fail(`"`)
	return ""
}

// escapedRune reads uXXXX, and the second half of a surrogate pair.
func (s *scanner) escapedRune() rune {
	hex := func(at int) rune {
		if at+4 <= len(s.data) {
			if n, err := strconv.ParseUint(s.data[at:at+4], 16, 16); err == nil {
				return rune(n)
			}
		}
		return -1
	}
	r := hex(s.at + 1)
	if r < 0 {
		s.fail("four hex digits")
		return utf8.RuneError
	}
	s.at += 5
	if strings.HasPrefix(s.data[s.at:], `\u`) {
		if pair := utf16.DecodeRune(r, hex(s.at+2)); pair != utf8.RuneError {
			s.at += 6
			return pair
		}
	}
	return r
}

func (s *scanner) number() string {
	if s.word("null") {
		return "0"
	}
	start := s.at
	for s.at < len(s.data) && strings.IndexByte("0123456789+-.eE", s.data[s.at]) >= 0 {
		s.at++
	}
	return s.data[start:s.at]
}

func (s *scanner) integer() int {
	n, err := strconv.Atoi(s.number())
	if err != nil {
		s.fail("a whole number")
	}
	return n
}

func (s *scanner) boolean() bool {
	if s.word("true") {
		return true
	}
	if !s.word("false") && !s.word("null") {
		s.fail("true or false")
	}
	return false
}

func (s *scanner) texts() []string { return listOf(s, (*scanner).text) }

func (s *scanner) values() Values { return mapOf(s, (*scanner).value) }

func (s *scanner) value() any {
	switch s.peek() {
	case '{':
		return mapOf(s, (*scanner).value)
	case '[':
		return listOf(s, (*scanner).value)
	case '"':
		return s.text()
	case 't', 'f':
		return s.boolean()
	}
	if s.word("null") {
		return nil
	}
	n, err := strconv.ParseFloat(s.number(), 64)
	if err != nil {
		s.fail("a value")
	}
	return n
}

func listOf[T any](s *scanner, item func(*scanner) T) []T {
	if s.word("null") {
		return nil
	}
	list := []T{}
	for more := s.open('[', ']'); more; more = s.next(']') {
		list = append(list, item(s))
	}
	return list
}

func mapOf[T any](s *scanner, item func(*scanner) T) map[string]T {
	if s.word("null") {
		return nil
	}
	object := map[string]T{}
	for more := s.open('{', '}'); more; more = s.next('}') {
		name := s.key()
		object[name] = item(s)
	}
	return object
}

func optional[T any](s *scanner, item func(*scanner) T) *T {
	if s.word("null") {
		return nil
	}
	value := item(s)
	return &value
}
