package admin

import (
	_ "embed"
	"html/template"
	"net/http"
	"strings"

	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/fleet"
)

//go:embed fleet.css
var fleetStyle string

type fleetPage struct {
	frame
	Address address
	Report  fleetReport
	Seen    overview.Overview
	Tiles   []tile
	// Progress and Releases are only for the home address.
	Progress *progress
	Releases []releaseCount
}

// tile is one count, with the address of what it counts.
type tile struct {
	Trait             datacenter.Trait
	Words, Hint, Tone string
	Count             int
	IsSeen            bool
	Link              string
}

// traitLabels have the tone of a count that is not zero.
var traitLabels = map[datacenter.Trait]struct{ words, tone, hint string }{
	datacenter.IsRegistered:     {"registered", "", "Instances in the catalog"},
	datacenter.IsHealthy:        {"healthy", toneGood, "Every check passes"},
	datacenter.IsCritical:       {"critical", toneCritical, "A check is critical"},
	datacenter.IsStale:          {"stale", toneWarning, "Listed, and known to be dead"},
	datacenter.IsRefused:        {"refused", toneCritical, "Denied, retained or held"},
	datacenter.IsFailing:        {"failing", toneCritical, "Failing or in conflict"},
	datacenter.IsOutdated:       {"outdated", toneWarning, "Admitted by earlier hooks"},
	datacenter.IsUngoverned:     {"ungoverned", toneWarning, "No registrar has written them, so they bypass the policies"},
	datacenter.IsKnownViolation: {"known violations", toneWarning, "In the baseline"},
	datacenter.IsNewViolation:   {"new violations", toneCritical, "Not in the baseline"},
}

var tones = map[datacenter.Tone]string{
	datacenter.Bad: toneCritical, datacenter.Notable: toneWarning, datacenter.Unknown: "unknown", datacenter.Good: toneGood,
}

func (s *Server) fleetPage(w http.ResponseWriter, r *http.Request) {
	if s.opts.Overview == nil {
		http.Error(w, "this registrar has no fleet block", http.StatusNotFound)
		return
	}
	asked, err := parseAddress(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	seen := s.opts.Overview.Get()
	report := reportOf(seen, asked)
	if r.URL.Query().Get("format") == "json" {
		writeJSON(w, report)
		return
	}

	page := fleetPage{frame: s.newFrame(r), Address: asked, Report: report, Seen: seen}
	page.IsFleet, page.Summary = true, summaryOfFleet(report.Condition)
	page.Style += template.CSS(fleetStyle)
	if report.Counts != nil {
		page.Tiles = tilesOf(report.Counts, asked)
	}
	if seen.Fleet != nil && asked.IsHome() {
		page.Progress, page.Releases = progressOf(*seen.Fleet), releasesOf(*seen.Fleet)
	}
	s.render(w, r, fleetTemplate, page.Nonce, page)
}

// summaryOfFleet has the gravest phrase. If something is broken it has three, so that an outage hides no member that is down.
func summaryOfFleet(condition datacenter.Overall) summary {
	shown := 1
	if condition.Tone == datacenter.Bad {
		shown = min(3, len(condition.Phrases))
	}
	return summary{tones[condition.Tone], strings.Join(condition.Phrases[:shown], ", ")}
}

func tilesOf(seen counts, a address) (tiles []tile) {
	for _, trait := range datacenter.Traits {
		label := traitLabels[trait]
		t := tile{Trait: trait, Words: label.words, Hint: label.hint, Link: a.With("is", string(trait))}
		if t.Count, t.IsSeen = seen[string(trait)]; t.Count > 0 {
			t.Tone = label.tone
		}
		if t.Count == 1 && trait.IsOfFindings() {
			t.Words = strings.TrimSuffix(t.Words, "s")
		}
		tiles = append(tiles, t)
	}
	return tiles
}

// Sentence begins a phrase with a capital.
func (fleetPage) Sentence(phrase string) string {
	first := min(1, len(phrase))
	return strings.ToUpper(phrase[:first]) + phrase[first:]
}

// RolloutTone is the class of the roll-out's heading.
func (p fleetPage) RolloutTone() string {
	if phase := p.Seen.Fleet.Progress.Phase; phase == fleet.Halted || phase == fleet.RollingBack {
		return toneCritical
	}
	return ""
}
