package definition

import (
	"bytes"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

// plainText returns content as UTF-8 with LF line ends and no byte order mark.
func plainText(content []byte) ([]byte, *consulwire.Problem) {
	if order, ok := utf16Order(content); ok {
		decoded, err := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(content)
		if err != nil || len(content)%2 != 0 {
			return nil, consulwire.ProblemAt(1+bytes.Count(decoded, []byte("\n")), "the file is UTF-16 and cut off in the middle of a character")
		}
		content = decoded
	}
	content = bytes.TrimPrefix(content, []byte("\ufeff"))
	content = bytes.TrimSuffix(content, []byte{0x1a}) // the end-of-file mark of DOS tools
	content = bytes.ReplaceAll(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))

	line := 1
	for text := range bytes.Lines(content) {
		if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
			return nil, consulwire.ProblemAt(line, "this line is not text in UTF-8 or UTF-16; save the file as UTF-8")
		}
		line++
	}
	return content, nil
}

// utf16Order goes by the byte order mark, or by the zero half of a first character in ASCII.
func utf16Order(content []byte) (unicode.Endianness, bool) {
	if len(content) < 2 {
		return unicode.BigEndian, false
	}
	a, b := content[0], content[1]
	if a == 0xff && b == 0xfe || a != 0 && b == 0 {
		return unicode.LittleEndian, true
	}
	return unicode.BigEndian, a == 0xfe && b == 0xff || a == 0 && b != 0
}
