package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/edits"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Style is an ANSI style.
type Style string

// The styles.
const (
	Plain  Style = ""
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Printer writes lines for people, in colour on a terminal unless NO_COLOR is set.
type Printer struct {
	*bufio.Writer
	colour bool
}

// NewPrinter returns a printer that must be flushed.
func NewPrinter(w io.Writer) *Printer {
	return &Printer{Writer: bufio.NewWriter(w), colour: isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// isTerminal reports whether w is a terminal.
func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Line writes one line. Control characters, which a service or a hook may supply, are escaped,
// and the secrets of URLs hidden.
func (p *Printer) Line(style Style, format string, args ...any) {
	var line strings.Builder
	for _, r := range redact.Text(fmt.Sprintf(format, args...)) {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			line.WriteRune(r)
		}
	}
	if p.colour && style != Plain {
		_, _ = fmt.Fprintf(p, "\x1b[%sm%s\x1b[0m\n", style, &line) // Flush reports errors
	} else {
		_, _ = fmt.Fprintln(p, &line)
	}
}

// Each writes a line for each item, after a prefix.
func Each[T string | model.Problem | model.Message](p *Printer, style Style, prefix string, items []T) {
	for _, item := range items {
		p.Line(style, "%s%s", prefix, item)
	}
}

// table writes rows in columns, each in its style.
func (p *Printer) table(rows [][]string, styles []Style) {
	const widest = 40 // one long ID must not push every reason off the screen
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], min(utf8.RuneCountInString(cell), widest))
		}
	}
	for i, row := range rows {
		var line strings.Builder
		for j, cell := range row {
			fmt.Fprintf(&line, "%-*s  ", widths[j], cell)
		}
		p.Line(styles[i], "%s", strings.TrimRight(line.String(), " "))
	}
}

// EditStyle is the style of a line of a diff.
func EditStyle(line string) Style { return map[byte]Style{'+': Green, '-': Red, '~': Yellow}[line[0]] }

// Changes writes edits as a diff.
func (p *Printer) Changes(indent string, changes []model.Change) {
	for _, c := range changes {
		var by string
		if c.Hook != "" {
			by = "  (" + c.Hook + ")"
		}
		for _, line := range edits.Lines(c) {
			p.Line(EditStyle(line), "%s%s%s", indent, line, by)
		}
	}
}

// Count returns "1 service" or "2 services".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// WriteJSON writes one indented value.
func WriteJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// Write shows a result as JSON, or in any other format as print words it.
func Write[T any](w io.Writer, format string, result T, print func(*Printer)) error {
	if format == "json" {
		return WriteJSON(w, result)
	}
	p := NewPrinter(w)
	print(p)
	return p.Flush()
}
