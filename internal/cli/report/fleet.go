package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// FleetExit is the exit status of `registrar fleet status`.
func FleetExit(s fleet.Status) int {
	isFailing := func(m fleet.Listed) bool { return len(m.Problems)+m.Failing > 0 }
	hasDenials := func(m fleet.Listed) bool { return m.Denied > 0 }
	failed := len(s.Problems) > 0 || slices.ContainsFunc(s.Members, isFailing)
	return Exit(failed, slices.ContainsFunc(s.Members, hasDenials))
}

// maxMemberRows bounds the table. Of more members than that, those that are alike share a row.
const maxMemberRows = 20

// memberRow is members with the same version, release and problems.
type memberRow struct {
	fleet.Listed
	names []string
}

func rowsOf(members []fleet.Listed) (rows []*memberRow) {
	alike := map[string]*memberRow{}
	for _, m := range members {
		key := fmt.Sprint(m.Version, m.Release, m.Problems, m.Denied > 0, m.Failing > 0)
		row := alike[key]
		if row == nil || len(members) <= maxMemberRows {
			row = &memberRow{Listed: fleet.Listed{Version: m.Version, Release: m.Release, Problems: m.Problems}}
			alike[key], rows = row, append(rows, row)
		}
		row.names = append(row.names, m.String())
		row.Services, row.Denied, row.Failing = row.Services+m.Services, row.Denied+m.Denied, row.Failing+m.Failing
	}
	if len(rows) > maxMemberRows { // the rows that will be shown stand for the most members
		slices.SortStableFunc(rows, func(a, b *memberRow) int { return cmp.Compare(len(b.names), len(a.names)) })
	}
	return rows
}

// FleetStatus shows a fleet's status.
func (p *Printer) FleetStatus(s fleet.Status) {
	Each(p, Red, "! ", s.Problems)
	Each(p, Yellow, "warning: ", s.Warnings)
	rows, styles, troubled := [][]string{{"MEMBER", "VERSION", "RELEASE", "SERVICES", "DENIED", "FAILING", "PROBLEMS"}}, []Style{Bold}, 0
	left := 0
	for i, row := range rowsOf(s.Members) {
		style, name := Plain, row.names[0]
		if len(row.Problems)+row.Failing > 0 {
			style, troubled = Red, troubled+len(row.names)
		}
		if i >= maxMemberRows {
			left += len(row.names)
			continue
		}
		if len(row.names) > 1 {
			name = fmt.Sprintf("%s and %d more", name, len(row.names)-1)
		}
		cells := []string{name, row.Version, fleet.Short(row.Release), strconv.Itoa(row.Services), strconv.Itoa(row.Denied), strconv.Itoa(row.Failing), strings.Join(row.Problems, "; ")}
		rows, styles = append(rows, cells), append(styles, style)
	}
	p.table(rows, styles)
	if left > 0 {
		p.Line(Plain, "and %s; --format json has all", Count(left, "more member"))
	}
	p.Line(Bold, "%s, %d in trouble", Count(len(s.Members), "member"), troubled)
	p.Line(Plain, "")
	p.pointer(s.Pointer)
	p.Line(Plain, "coordinator  %s", cmp.Or(s.Coordinator, "none"))
	if len(s.Ungoverned) > 0 {
		p.Line(Plain, "no member    %s: %s", Count(len(s.Ungoverned), "node"), fleet.Few(s.Ungoverned))
	}
}

func (p *Printer) pointer(pointer *fleet.Pointer) {
	if pointer == nil {
		p.Line(Plain, "release      none")
		return
	}
	p.Line(Plain, "release      %s, published %s", fleet.Short(pointer.Release.Digest), status.Ago(pointer.Time, time.Now()))
	if pointer.Stage != nil {
		p.Line(Yellow, "             it is being rolled out, and has reached %d%%; the others run %s", pointer.Stage.Percent, pointer.BackTo())
	}
	if pointer.Undoes != "" {
		p.Line(Yellow, "             release %s has ended: %s", fleet.Short(pointer.Undoes), pointer.Reason)
	}
}
