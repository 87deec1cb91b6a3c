package baseline

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/text"
)

const (
	version = 1
	// MaxBytes bounds a file. It has room for about 400,000 entries.
	MaxBytes = 64 << 20
)

// Read reads a baseline. If nothing is at the path, the baseline is empty and Exists is not set.
// Any damage is an error, so that the baseline never tolerates less or more than it was written to.
func Read(path string) (*File, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return &File{}, nil
	}
	tooLarge := fmt.Errorf("%s is larger than the limit of %d bytes", path, MaxBytes)
	switch info, err := os.Stat(path); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	case info.Size() > MaxBytes:
		return nil, tooLarge
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if err != nil {
		return nil, err
	} else if len(content) > MaxBytes {
		return nil, tooLarge
	}
	return Parse(path, content)
}

// Parse reads the content of a file. An error names the path and the line.
func Parse(path string, content []byte) (*File, error) {
	content = text.Decode(content)
	if line, found := text.FirstUnreadable(content); found {
		return nil, fmt.Errorf("%s:%d: %s", path, line, text.Unreadable)
	}
	p := parser{file: &File{Exists: true}, lines: map[Name]int{}}
	p.scanner = scanner{path: path, rest: string(content), line: 1}
	p.baseline()
	if p.err != nil {
		return nil, p.err
	}
	return p.file, nil
}

type parser struct {
	scanner
	file *File
	// lines has the line of each service's block.
	lines map[Name]int
}

// baseline reads the one block that wraps all else, which makes any cut a syntax error.
// The version comes first, since a later one may have other keys.
func (p *parser) baseline() {
	p.expect("baseline")
	p.expect("{")
	p.expect("version")
	p.expect("=")
	t := p.next()
	if n, _ := strconv.Atoi(t.text); t.kind == bare && n > version {
		p.fail("it has the version %d, and this registrar reads %d; upgrade registrar", n, version)
	} else if !t.is(strconv.Itoa(version)) {
		p.unexpected(t, strconv.Itoa(version))
	}
	p.body(nil, "service", func(string) { p.service() })
	if t := p.next(); t.kind != endOfFile {
		p.unexpected(t, "nothing after the baseline block")
	}
}

// known is a block of that name.
type known struct {
	hook, message string
	isSubmitted   bool
	line          int
}

func (p *parser) service() {
	line, service := p.line, p.text("the service's name in quotes")
	var namespace string
	var isUnseen bool
	var blocks []known
	p.expect("{")
	p.body([]string{"namespace", "unseen"}, "known", func(key string) {
		switch key {
		case "namespace":
			namespace = p.text("the namespace in quotes")
		case "unseen":
			isUnseen = p.boolean()
		default:
			blocks = append(blocks, p.known())
		}
	})

	name := NewName(service, namespace)
	if first, isRepeated := p.lines[name]; isRepeated {
		p.failAt(line, "service %.100q is at line %d already; join the two blocks", name, first)
	} else if service == "" {
		p.failAt(line, "a service needs a name")
	}
	p.lines[name] = line
	if isUnseen {
		p.file.putUnseen(name)
	}
	for _, k := range blocks {
		isNew := p.file.put(Entry{Name: name, Hook: k.hook, Message: k.message}, k.isSubmitted)
		if !isNew {
			p.failAt(k.line, "service %.100q has this entry already", name)
		}
	}
}

func (p *parser) known() known {
	k := known{line: p.line}
	k.hook = p.text("the hook's name in quotes")
	p.expect("{")
	given := p.body([]string{"message", "submitted"}, "", func(key string) {
		if key == "message" {
			k.message = p.text("the message in quotes")
		} else {
			k.isSubmitted = p.boolean()
		}
	})
	if k.hook == "" || !slices.Contains(given, "message") {
		p.failAt(k.line, "an entry needs the name of a hook, and a message")
	}
	return k
}

// body reads up to the brace that closes a block. It calls read for the value of each
// attribute, and for the rest of each inner block. It returns the attributes that were given.
func (p *parser) body(attributes []string, block string, read func(key string)) (given []string) {
	for p.err == nil {
		switch t := p.next(); {
		case t.is("}"):
			return given
		case t.is(block):
			read(block)
		case t.kind == bare && slices.Contains(given, t.text):
			p.fail("%s is set twice", t.text)
		case t.kind == bare && slices.Contains(attributes, t.text):
			given = append(given, t.text)
			p.expect("=")
			read(t.text)
		default:
			keys := strings.Fields(strings.Join(attributes, " ") + " " + block)
			p.unexpected(t, strings.Join(keys, ", ")+" or }")
		}
	}
	return given
}

func (p *parser) expect(word string) {
	if t := p.next(); !t.is(word) {
		p.unexpected(t, word)
	}
}

func (p *parser) text(wanted string) string {
	t := p.next()
	if t.kind != quoted {
		p.unexpected(t, wanted)
	}
	return t.text
}

func (p *parser) boolean() bool {
	t := p.next()
	if !t.is("true") && !t.is("false") {
		p.unexpected(t, "true or false")
	}
	return t.is("true")
}

func (p *parser) unexpected(t token, wanted string) {
	switch t.kind {
	case endOfFile:
		p.fail("expected %s, and the file ends; is it cut off?", wanted)
	case quoted:
		p.fail("expected %s, and found a string", wanted)
	default:
		p.fail("expected %s, and found %.40q", wanted, t.text)
	}
}
