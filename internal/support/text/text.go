// Package text turns the bytes of a file into text, for every kind of file that people write.
// It also gives the text of errors and lists.
package text

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Unreadable is what to say of the line that [FirstUnreadable] finds.
const Unreadable = "this line is not text in UTF-8, or in UTF-16 with a byte order mark; save the file as UTF-8"

// Decode returns content as UTF-8 with LF line ends. A byte order mark gives the encoding, and
// is dropped. Without one the bytes stay as they are.
func Decode(content []byte) []byte {
	content, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), content) // it replaces broken UTF-16, and never fails
	return bytes.ReplaceAll(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
}

// FirstUnreadable returns the first line of decoded content that is not UTF-8, or has a zero byte.
// Parsers of JSON would replace such bytes in silence.
func FirstUnreadable(decoded []byte) (line int, found bool) {
	for content := range bytes.Lines(decoded) {
		line++
		if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
			return line, true
		}
	}
	return 0, false
}
