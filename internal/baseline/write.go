package baseline

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/moby/sys/atomicwriter"
)

const header = `# The violations that hooks in ratchet tolerate, by service name.
# "registrar baseline" rewrites this file, and keeps no comments. Delete an entry to stop tolerating it.
`

// Write replaces the file at once, or leaves it as it was. It follows a link, and keeps the file's mode.
func (f *File) Write(path string) error {
	content := f.Bytes()
	if len(content) > MaxBytes {
		return fmt.Errorf("%s would be larger than the limit of %d bytes", path, MaxBytes)
	}
	mode := os.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return atomicwriter.WriteFile(path, content, mode)
}

// Bytes returns the text of the file. The same entries give the same text, in whatever order they were added.
func (f *File) Bytes() []byte {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%sbaseline {\n  version = %d\n", header, version)
	for _, s := range f.services() {
		fmt.Fprintf(&b, "\n  service %s {\n", Quote(s.Service))
		if s.Namespace != "" {
			fmt.Fprintf(&b, "    namespace = %s\n", Quote(s.Namespace))
		}
		if s.isUnseen {
			b.WriteString("    unseen = true\n")
		}
		for _, e := range s.entries {
			format := "    known %s { message = %s }\n"
			if f.entries[e] {
				format = "    known %s {\n      message   = %s\n      submitted = true\n    }\n"
			}
			fmt.Fprintf(&b, format, Quote(e.Hook), Quote(e.Message))
		}
		b.WriteString("  }\n")
	}
	b.WriteString("}\n")
	return b.Bytes()
}

// Quote returns text as a string of HCL, in which nothing is invisible. HCL has no way to write
// a byte that is not UTF-8, so such a byte is written as \xff.
func Quote(text string) string {
	var b strings.Builder
	b.WriteByte('"')
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case r == '"' || r == '\\':
			b.WriteByte('\\')
			b.WriteRune(r)
		case r == '\n':
			b.WriteString(`\n`)
		case startsTemplate(text):
			b.WriteRune(r)
			b.WriteRune(r)
		case unicode.IsPrint(r):
			b.WriteRune(r)
		case r <= 0xffff:
			fmt.Fprintf(&b, `\u%04x`, r)
		default:
			fmt.Fprintf(&b, `\U%08x`, r)
		}
		text = text[size:]
	}
	b.WriteByte('"')
	return b.String()
}

// startsTemplate reports whether HCL would take the start of text for a template, unless its first character is doubled.
func startsTemplate(text string) bool {
	return strings.HasPrefix(text, "${") || strings.HasPrefix(text, "%{")
}
