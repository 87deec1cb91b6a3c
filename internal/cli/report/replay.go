package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/replay"
)

// Replay is a recorded decision beside what hooks make of its request now. It shares its first fields with [Explanation].
type Replay struct {
	Source    string         `json:"source"`
	Submitted model.Service  `json:"submitted"`
	Probes    []probed       `json:"probes,omitempty"`
	Steps     []step         `json:"steps"`
	Decision  model.Decision `json:"decision"`

	// RecordedIn is a line of a log, or a running registrar.
	RecordedIn string        `json:"recorded_in"`
	Recorded   replay.Record `json:"recorded"`
	// Hooks is the digest of those that have judged it now.
	Hooks       string   `json:"hooks"`
	SameHooks   bool     `json:"same_hooks"`
	Agrees      bool     `json:"agrees"`
	Differences []string `json:"differences"`
	Notes       []string `json:"notes"`
}

// NewReplay gathers one without secrets.
func NewReplay(place string, record replay.Record, now replay.Replay) *Replay {
	r := &Replay{
		Source: record.Source, Submitted: record.Request.Service, Probes: probesOf(now.Decision), Steps: stepsOf(now.Steps), Decision: now.Decision,
		RecordedIn: place, Recorded: record, Hooks: now.Decision.Hooks, SameHooks: now.SameHooks, Agrees: len(now.Differences) == 0,
		Differences: append([]string{}, now.Differences...), Notes: append([]string{}, now.Notes...),
	}
	r.Decision.Service = r.Decision.Service.Redacted()
	return r
}

// ExitStatus goes by the verdict of now, whether or not the record agrees.
func (r *Replay) ExitStatus() int {
	return Exit(r.Decision.Verdict == model.Error, r.Decision.Verdict == model.Deny)
}

// Print shows it as text.
func (r *Replay) Print(p *Printer) {
	was, req := r.Recorded, r.Recorded.Request
	p.Line(Bold, "%s, from %s (source %s)", was.ScopedID(), was.Origin, r.Source)
	p.Line(Plain, "    %s", Describe(r.Submitted))
	if req.Previous != nil {
		p.Line(Faint, "    previous: %s", Describe(*req.Previous))
	}
	printJudgement(p, r.Decision, r.Probes, r.Steps)

	p.Line(Bold, "recorded: %s", strings.TrimSuffix(string(was.Verdict)+": "+was.Reason(), ": "))
	p.Line(Plain, "    %s, %s", was.Time.Format(time.RFC3339), r.RecordedIn)
	if result := was.Result; result != nil && was.Verdict == model.Allow && result.Reason != "" {
		p.Line(Yellow, "    %s: %s", result.Outcome, result.Reason)
	} else if result != nil {
		p.Line(Plain, "    %s", result.Outcome)
	}
	if was.Release != "" {
		p.Line(Plain, "    release %.12s", was.Release)
	}
	style := Yellow
	if r.Agrees {
		style = Green
	}
	p.Line(style, "%s", r.comparison())
	for _, line := range r.Differences {
		p.Line(EditStyle(line), "    %s", line)
	}
	Each(p, Faint, "note: ", r.Notes)
}

func (r *Replay) comparison() string {
	hooks := "the hooks are the same"
	if r.Recorded.Hooks == "" {
		hooks = "no hook was asked then"
	} else if !r.SameHooks {
		hooks = fmt.Sprintf("the hooks differ (%s then, %s now)", r.Recorded.Hooks, r.Hooks)
	}
	if r.Agrees {
		return "the result agrees with the record, and " + hooks
	}
	return "the result differs from the record, and " + hooks + ":"
}

// Comment returns the lines that go above a case made of the replay.
func (r *Replay) Comment() []string {
	lines := []string{fmt.Sprintf("From the decision of %s.", r.Recorded.Time.Format(time.RFC3339))}
	if !r.Agrees {
		lines = append(lines, "The case expects what the hooks give now; "+r.comparison())
	}
	for _, line := range r.Differences {
		lines = append(lines, "  "+line)
	}
	for _, note := range r.Notes {
		lines = append(lines, "Note: "+note+".")
	}
	return lines
}
