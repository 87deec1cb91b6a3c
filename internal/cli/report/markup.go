package report

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

// markup writes the parts of a document in one format. Text that a user or a hook has supplied must pass through name or literal.
type markup interface {
	// name is for a word that could be taken for one of the document's own, and literal for any other text.
	name(text string) string
	literal(text string) string
	// cell makes a name fit for a table.
	cell(text string) string
	heading(text string)
	paragraph(style Style, text string)
	item(style Style, text string)
	table(rows [][]string, styles []Style)
}

// terminal relies on its printer to escape control characters.
type terminal struct{ *Printer }

var plainName = regexp.MustCompile(`^[\pL\pN_./-]+$`)

func (terminal) name(text string) string {
	if plainName.MatchString(text) {
		return text
	}
	return strconv.Quote(redact.Text(text))
}

func (terminal) literal(text string) string           { return text }
func (t terminal) cell(text string) string            { return t.name(text) }
func (t terminal) heading(text string)                { t.Line(Plain, ""); t.Line(Bold, "%s", text) }
func (t terminal) paragraph(style Style, text string) { t.Line(style, "%s", text) }
func (t terminal) item(style Style, text string)      { t.Line(style, "  %s", text) }

// markdown puts users' text in code spans. In those nothing is markup or HTML, and no forge links a URL or notifies an @name.
type markdown struct{ *Printer }

func (m markdown) name(text string) string { return m.literal(text) }

func (markdown) literal(text string) string {
	if text == "" {
		return ""
	}
	text = redact.Text(text)
	fence := "`"
	for strings.Contains(text, fence) {
		fence += "`"
	}
	if strings.Trim(text, "` ") != text && strings.Trim(text, " ") != "" { // a reader drops one space at each end
		text = " " + text + " "
	}
	return fence + text + fence
}

// cell keeps pipes out of code spans, where readers disagree on how they are escaped.
func (m markdown) cell(text string) string {
	parts := strings.Split(redact.Text(text), "|")
	for i, part := range parts {
		parts[i] = m.literal(part)
	}
	return strings.Join(parts, `\|`)
}

func (m markdown) heading(text string)            { m.paragraph(Plain, "## "+text); m.Line(Plain, "") }
func (m markdown) paragraph(_ Style, text string) { m.Line(Plain, ""); m.Line(Plain, "%s", text) }
func (m markdown) item(_ Style, text string)      { m.Line(Plain, "- %s", text) }

func (m markdown) table(rows [][]string, _ []Style) {
	m.Line(Plain, "")
	for i, row := range rows {
		m.Line(Plain, "| %s |", strings.Join(row, " | "))
		if i == 0 {
			m.Line(Plain, "|%s", strings.Repeat("---|", len(row)))
		}
	}
}
