package admin

import (
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

// maxTableRows is for each table of the fleet's page. The filter reaches the rest.
const maxTableRows = 100

// table is a list of the fleet's page, as far as it fits the filter.
type table struct {
	Columns []string
	Rows    []tableRow
	// All counts the rows whether they fit or not, and More those that fit beyond Rows.
	All, More int

	words []string
}

// tableRow has a cell for each column. Tone is the class of its first.
type tableRow struct {
	Tone  string
	Cells []string
}

func newTable(query string, columns ...string) *table {
	return &table{Columns: columns, words: strings.Fields(strings.ToLower(query))}
}

// add takes a cell for each column. The filter also looks at what they leave out.
func (t *table) add(tone string, leftOut []string, cells ...string) {
	t.All++
	for i, cell := range cells {
		cells[i] = redact.Text(cell)
	}
	if len(t.words) > 0 {
		text := strings.ToLower(strings.Join(slices.Concat(cells, leftOut), " "))
		if slices.ContainsFunc(t.words, func(word string) bool { return !strings.Contains(text, word) }) {
			return
		}
	}
	if len(t.Rows) < maxTableRows {
		t.Rows = append(t.Rows, tableRow{tone, cells})
	} else {
		t.More++
	}
}
