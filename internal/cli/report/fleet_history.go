package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/fleet"
)

// FleetHistory shows a fleet's releases and rollbacks.
func (p *Printer) FleetHistory(history []fleet.HistoryEntry) {
	if len(history) == 0 {
		p.Line(Plain, "no release has been published")
		return
	}
	rows, styles := [][]string{{"TIME (UTC)", "RELEASE", "OUTCOME", "NOTE"}}, []Style{Bold}
	for _, entry := range history {
		when, outcome, style := "unknown", string(entry.Outcome), Plain
		if !entry.Time.IsZero() {
			when = entry.Time.UTC().Format(time.DateTime)
		}
		note := entry.Note
		switch {
		case entry.Outcome == fleet.Rollback:
			note = fmt.Sprintf("from %s: %s", fleet.Short(entry.Undoes), entry.Reason)
		case entry.Reason != "":
			style, note = Yellow, strings.TrimSpace(note+" ("+entry.Reason+")")
		}
		if entry.Percent > 0 {
			outcome += fmt.Sprintf(" at %d%%", entry.Percent)
		}
		rows, styles = append(rows, []string{when, fleet.Short(entry.Release), outcome, note}), append(styles, style)
	}
	p.table(rows, styles)
}
