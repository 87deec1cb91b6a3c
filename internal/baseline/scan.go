package baseline

import (
	"fmt"
	"strconv"
	"strings"
)

// scanner splits the part of HCL that a baseline uses into tokens. HCL's own parser takes several hundred
// bytes of memory for each token, and normalises Unicode, after which a message would no longer match.
//
// It keeps the first error. After that every token is the end of the file.
type scanner struct {
	path, rest string
	// line is that of the last token.
	line int
	err  error
}

type tokenKind int

const (
	endOfFile tokenKind = iota
	// bare is a word, a number or a sign.
	bare
	quoted
)

type token struct {
	kind tokenKind
	text string
}

func (t token) is(word string) bool { return t == token{bare, word} }

func (s *scanner) failAt(line int, format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf("%s:%d: %s", s.path, line, fmt.Sprintf(format, args...))
	}
	s.rest = ""
}

func (s *scanner) fail(format string, args ...any) { s.failAt(s.line, format, args...) }

var conflictMarkers = []string{"<<<<<<<", "|||||||", "=======", ">>>>>>>"}

func (s *scanner) next() token {
	s.skipSpace()
	if s.rest == "" {
		return token{}
	} else if s.rest[0] == '"' {
		return s.quoted()
	}
	for _, marker := range conflictMarkers {
		if strings.HasPrefix(s.rest, marker) {
			s.fail("this line marks a merge conflict; resolve it")
			return token{}
		}
	}
	size := strings.IndexAny(s.rest, " \t\n{}=\"#/")
	if size < 0 {
		size = len(s.rest)
	}
	return token{bare, s.take(max(size, 1))}
}

func (s *scanner) take(size int) (taken string) {
	taken, s.rest = s.rest[:size], s.rest[size:]
	return taken
}

// skipSpace skips comments too. The line end that closes the file starts no new line.
func (s *scanner) skipSpace() {
	for s.rest != "" {
		switch c := s.rest[0]; {
		case c == '\n' && len(s.rest) > 1:
			s.line++
			s.take(1)
		case c == ' ' || c == '\t' || c == '\n':
			s.take(1)
		case c == '#' || strings.HasPrefix(s.rest, "//"):
			comment, _, _ := strings.Cut(s.rest, "\n")
			s.take(len(comment))
		case strings.HasPrefix(s.rest, "/*"):
			comment, rest, isClosed := strings.Cut(s.rest[2:], "*/")
			if !isClosed {
				s.fail("this comment is not closed; is the file cut off?")
			}
			s.line, s.rest = s.line+strings.Count(comment, "\n"), rest
		default:
			return
		}
	}
}

// quoted undoes [Quote].
func (s *scanner) quoted() token {
	var b strings.Builder
	s.take(1)
	for {
		b.WriteString(s.take(max(strings.IndexAny(s.rest, "\"\\\n$%"), 0)))
		switch {
		case s.rest == "" || s.rest[0] == '\n':
			s.fail("this string is not closed; is the file cut off?")
			return token{}
		case s.rest[0] == '"':
			s.take(1)
			return token{quoted, b.String()}
		case s.rest[0] == '\\':
			s.escape(&b)
		case startsTemplate(s.rest):
			s.fail("a baseline has no templates; write %c%s for that text", s.rest[0], s.rest[:2])
		case strings.HasPrefix(s.rest, "$${") || strings.HasPrefix(s.rest, "%%{"):
			b.WriteString(s.take(3)[1:])
		case s.rest[0] == '$' || s.rest[0] == '%':
			b.WriteString(s.take(1))
		default: // nothing is left that could close it
			s.rest = ""
		}
	}
}

func (s *scanner) escape(into *strings.Builder) {
	r, isRune, rest, err := strconv.UnquoteChar(s.rest, '"')
	switch {
	case err != nil || !strings.Contains(`nrt"\uUx`, s.rest[1:2]):
		s.fail(`a backslash must start one of \n, \r, \t, \", \\ and \u1234`)
		return
	case isRune:
		into.WriteRune(r)
	default:
		into.WriteByte(byte(r))
	}
	s.rest = rest
}
