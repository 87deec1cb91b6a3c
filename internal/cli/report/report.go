// Package report shows the outcome of check, plan and apply to people and to programs.
package report

import (
	"fmt"
	"io"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// Job is the command whose outcome is shown.
type Job string

// The jobs.
const (
	Check Job = "check"
	Plan  Job = "plan"
	Apply Job = "apply"
)

// The exit statuses of every command.
const (
	ExitOK      = 0
	ExitRefused = 1
	ExitFailed  = 2
)

// Exit returns the exit status of a command. A failure outranks a refusal.
func Exit(failed, refused bool) int {
	switch {
	case failed:
		return ExitFailed
	case refused:
		return ExitRefused
	}
	return ExitOK
}

// Outcome is an engine's report on one job.
type Outcome struct {
	model.Report
	Job Job
	// Strict counts warnings and rejected checks as refusals.
	Strict bool
	// Warnings are about the policies and the configuration.
	Warnings []model.Problem
	// Notes inform, and change no exit status.
	Notes []model.Problem
}

// severity orders findings; the worst one gives the exit status.
type severity int

const (
	notice severity = iota
	warning
	refusal
	failure
)

// finding is one thing that the user should know, at one place.
type finding struct {
	severity severity
	// label says what happened, and rule which hook said so, if any did.
	label, rule, message string
	service, origin      string
	line                 int
}

func (f finding) text() string {
	return model.Message{Hook: f.rule, Message: f.message}.String()
}

// general returns the findings that belong to no service.
func (o Outcome) general() []finding {
	var findings []finding
	for _, w := range o.Warnings {
		findings = append(findings, finding{severity: warning, label: "warning", message: w.Message, origin: w.Origin, line: w.Line})
	}
	for _, source := range o.Sources {
		for _, p := range source.Problems {
			f := finding{severity: failure, label: "error", message: p.Message, origin: p.Origin, line: p.Line}
			if p.Warning {
				f.severity, f.label = warning, "warning"
			}
			findings = append(findings, f)
		}
	}
	for _, note := range o.Notes {
		findings = append(findings, finding{severity: notice, label: "note", message: note.Message, origin: note.Origin})
	}
	for _, provider := range o.Providers {
		if provider.Err != nil {
			findings = append(findings, finding{severity: failure, label: "error", message: provider.Err.Error(), origin: provider.Name})
		}
	}
	return findings
}

func findingsOf(s model.Status) []finding {
	var findings []finding
	add := func(severity severity, label string, messages ...core.Message) {
		for _, m := range messages {
			f := finding{severity: severity, label: label, rule: m.Hook, message: m.Message, service: s.ScopedID().String()}
			if s.Entry != nil {
				f.origin, f.line = s.Entry.Origin, s.Entry.Line
			}
			findings = append(findings, f)
		}
	}
	d := s.Decision
	if d != nil {
		add(failure, "error", d.Errors...)
		add(refusal, "denied", d.Denials...)
		for _, r := range d.RejectedChecks {
			add(warning, "check rejected", model.Message{Hook: r.Hook, Message: fmt.Sprintf("check %q: %s", r.ID, r.Reason)})
		}
		add(warning, "warning", d.Warnings...)
		for _, result := range probesOf(*d) {
			if result.Error != "" {
				add(warning, "warning", model.Message{Message: result.String()})
			}
		}
		add(notice, "dry run", d.DryRun...)
		add(notice, "exempt", d.Exemptions...)
	}

	reason := model.Message{Message: s.Reason}
	switch s.State {
	case model.StateConflict:
		add(failure, "conflict", reason)
	case model.StateFailing:
		if d == nil || d.Verdict == model.Allow {
			add(failure, "error", reason)
		}
	case model.StateRetained:
		add(refusal, "retained", model.Message{Message: "left registered as it was: " + s.Reason})
	case model.StateWithdrawn:
		add(notice, "withdrawn", model.Message{Message: fmt.Sprintf("not declared by source %q; %s", s.Source, s.Reason)})
	case model.StateOrphaned:
		add(notice, "other source", model.Message{Message: fmt.Sprintf("it belongs to source %q; `apply --prune-source %s` removes it", s.Source, s.Source)})
	}
	return findings
}

func (o Outcome) findings() []finding {
	findings := o.general()
	for _, s := range o.Services {
		findings = append(findings, findingsOf(s)...)
	}
	return findings
}

func (o Outcome) fails(f finding) bool {
	return f.severity >= refusal || o.Strict && f.severity == warning
}

// ExitStatus returns the status that the process should end with.
func (o Outcome) ExitStatus() int {
	findings := o.findings()
	hasFailure := slices.ContainsFunc(findings, func(f finding) bool { return f.severity == failure })
	return Exit(hasFailure || o.countState(model.StatePending) > 0, slices.ContainsFunc(findings, o.fails))
}

// Write shows the outcome in a format: text, json, github, junit or sarif.
func (o Outcome) Write(w io.Writer, format string) error {
	switch format {
	case "json":
		return WriteJSON(w, o.document())
	case "github":
		return o.writeGitHub(w)
	case "junit":
		return o.writeJUnit(w)
	case "sarif":
		return WriteJSON(w, o.sarif())
	}
	return Write(w, format, o, o.print)
}
