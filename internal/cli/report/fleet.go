package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/status"
)

// FleetStatus is the JSON of `registrar fleet status`.
type FleetStatus struct {
	fleet.Status
	Condition datacenter.Overall `json:"condition"`
	// Counts has those of the model's that need no audit.
	Counts map[datacenter.Trait]int `json:"counts"`
	Unseen []string                 `json:"unseen"`
	// isCatalogWhole is false if the counts that come from the catalog may be too low.
	isCatalogWhole bool
}

// NewFleetStatus needs a datacenter with a fleet.
func NewFleetStatus(d *datacenter.Datacenter, isCatalogWhole bool) FleetStatus {
	s := FleetStatus{Status: *d.Fleet, Condition: d.Overall(), Counts: map[datacenter.Trait]int{}, Unseen: d.Unseen, isCatalogWhole: isCatalogWhole}
	for _, trait := range []datacenter.Trait{
		datacenter.IsRegistered, datacenter.IsCritical, datacenter.IsUngoverned,
		datacenter.IsRefused, datacenter.IsFailing, datacenter.IsOutdated,
	} {
		s.Counts[trait] = d.Counts.Of(trait)
	}
	return s
}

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
		key := fmt.Sprint(m.Version, m.Release, m.Problems, m.Denied > 0, m.Failing > 0, m.Outdated > 0)
		row := alike[key]
		if row == nil || len(members) <= maxMemberRows {
			row = &memberRow{Listed: fleet.Listed{Version: m.Version, Release: m.Release, Problems: m.Problems}}
			alike[key], rows = row, append(rows, row)
		}
		row.names = append(row.names, m.String())
		row.Services, row.Denied, row.Failing = row.Services+m.Services, row.Denied+m.Denied, row.Failing+m.Failing
		row.Outdated += m.Outdated
	}
	if len(rows) > maxMemberRows { // the rows that will be shown stand for the most members
		slices.SortStableFunc(rows, func(a, b *memberRow) int { return cmp.Compare(len(b.names), len(a.names)) })
	}
	return rows
}

// FleetStatus shows a fleet's status.
func (p *Printer) FleetStatus(s FleetStatus) {
	Each(p, Red, "! ", s.Problems)
	Each(p, Yellow, "warning: ", s.Warnings)
	p.members(s.Members)
	p.Line(Plain, "")
	tones := map[datacenter.Tone]Style{datacenter.Bad: Red, datacenter.Notable: Yellow, datacenter.Good: Green}
	p.Line(tones[s.Condition.Tone], "condition    %s", s.Condition)
	p.fleetCounts(s)
	p.progress(s.Status)
	p.Line(Plain, "coordinator  %s", cmp.Or(s.Coordinator, "none"))
	if len(s.Ungoverned) > 0 {
		p.Line(Plain, "no member    %s: %s", Count(len(s.Ungoverned), "node"), fleet.Few(s.Ungoverned))
	}
	Each(p, Faint, "not seen     ", s.Unseen)
}

func (p *Printer) members(members []fleet.Listed) {
	rows, styles := [][]string{{"MEMBER", "VERSION", "RELEASE", "SERVICES", "REFUSED", "FAILING", "OUTDATED", "PROBLEMS"}}, []Style{Bold}
	troubled, left := 0, 0
	for i, row := range rowsOf(members) {
		style, name := Plain, row.names[0]
		if len(row.Problems)+row.Failing > 0 {
			style, troubled = Red, troubled+len(row.names)
		} else if row.Denied+row.Outdated > 0 {
			style = Yellow
		}
		if i >= maxMemberRows {
			left += len(row.names)
			continue
		}
		if len(row.names) > 1 {
			name = fmt.Sprintf("%s and %d more", name, len(row.names)-1)
		}
		cells := []string{
			name, row.Version, fleet.Short(row.Release), strconv.Itoa(row.Services),
			strconv.Itoa(row.Denied), strconv.Itoa(row.Failing), strconv.Itoa(row.Outdated), strings.Join(row.Problems, "; "),
		}
		rows, styles = append(rows, cells), append(styles, style)
	}
	p.table(rows, styles)
	if left > 0 {
		p.Line(Plain, "and %s; --format json has all", Count(left, "more member"))
	}
	if troubled > 0 {
		p.Line(Bold, "%s, %d in trouble", Count(len(members), "member"), troubled)
	} else {
		p.Line(Bold, "%s", Count(len(members), "member"))
	}
}

func (p *Printer) fleetCounts(s FleetStatus) {
	counts := s.Counts
	p.Line(Plain, "submitted    %d refused, %d failing, %d outdated",
		counts[datacenter.IsRefused], counts[datacenter.IsFailing], counts[datacenter.IsOutdated])
	inCatalog := fmt.Sprintf("%s: %d critical, %d not yet governed",
		Count(counts[datacenter.IsRegistered], "instance"), counts[datacenter.IsCritical], counts[datacenter.IsUngoverned])
	switch {
	case s.isCatalogWhole:
	case counts[datacenter.IsRegistered] == 0:
		inCatalog = "not known"
	default:
		inCatalog += ", in the part that was seen"
	}
	p.Line(Plain, "registered   %s", inCatalog)
}

func (p *Printer) progress(s fleet.Status) {
	const indent = "             "
	pointer, style := s.Pointer, Yellow
	if pointer == nil {
		p.Line(Plain, "release      none")
		return
	} else if s.Progress.Phase == fleet.Halted || s.Progress.Phase == fleet.RollingBack {
		style = Red
	}
	p.Line(Plain, "release      %s, published %s", fleet.Short(pointer.Release.Digest), status.Ago(pointer.Time, time.Now()))
	if pointer.Note != "" {
		p.Line(Plain, indent+"note: %s", pointer.Note)
	}
	switch {
	case pointer.Stage != nil:
		p.Line(style, indent+"%s; the others run %s", s.Progress.Summary, pointer.BackTo())
	case s.Progress.Phase == fleet.RollingBack:
		p.Line(style, indent+"%s: %s", s.Progress.Summary, pointer.Reason)
	case pointer.Undoes != "":
		p.Line(style, indent+"release %s has ended: %s", fleet.Short(pointer.Undoes), pointer.Reason)
	}
	if s.Progress.Detail != "" {
		p.Line(style, indent+"%s", s.Progress.Detail)
	}
}
