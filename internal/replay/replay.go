package replay

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/edits"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Replay is what hooks make of a recorded request now.
type Replay struct {
	Request  model.Request
	Decision model.Decision
	Steps    []hooks.Step
	// SameHooks is set if they are those that made the recorded decision.
	SameHooks bool
	// Differences lead from the recorded decision to this one. There are none if the two agree.
	Differences []string
	// Notes say what the replay lacks or has taken from the record, where that bears on its result.
	Notes []string
}

// Judge has a chain judge a record that has passed [Record.Check]. Precedents and the holders of claims are not looked
// up, since they may have changed: the record shows what was tolerated and what was lost. ask, unless nil, runs a
// probe, whose result takes the place of the recorded one.
func (r Record) Judge(ctx context.Context, chain *hooks.Chain, ask func(context.Context, model.Probe) model.ProbeResult) Replay {
	now := Replay{Request: r.Request.Restore(), SameHooks: r.Hooks == chain.Digest()}
	now.Request.Tolerated = Tolerated(r.Decision)
	judge := func() {
		now.Decision = admit.Judge(ctx, admit.Func(func(ctx context.Context, req model.Request) (d model.Decision) {
			d, now.Steps = chain.Explain(ctx, req)
			return d
		}), now.Request)
	}
	judge()
	if probing := now.Decision.Probing; probing != nil && ask != nil {
		for _, p := range probing.Probes {
			now.Request.Probes[p.Name] = ask(ctx, p)
		}
		judge()
	}
	unknown := r.settleClaims(&now.Decision)

	now.Differences = Differences(r.Decision, now.Decision)
	if len(now.Differences) > 0 {
		now.Notes = r.causes(now, ask != nil)
	}
	if len(now.Differences) > 0 || !now.SameHooks {
		now.Notes = append(now.Notes, r.hiddenLabels(now.Decision)...)
		if ask == nil {
			now.Notes = append(now.Notes, unreadOutput(now.Decision.Probing)...)
		}
	}
	now.Notes = slices.Concat(now.Notes, r.precedentNotes(now.Decision), unknown)
	return now
}

// Tolerated returns the warnings that stand for violations which the mode ratchet has tolerated.
func Tolerated(d model.Decision) []model.Message {
	return slices.DeleteFunc(slices.Clone(d.Warnings), func(m model.Message) bool { return !strings.HasSuffix(m.Message, hooks.ToleratedNote) })
}

// settleClaims gives each claim the rival that it had, and returns notes on those that had one or are new.
func (r Record) settleClaims(d *model.Decision) (notes []string) {
	decided, _ := claims.Join(&claims.Table{}, nil).Look(model.Key{}, d.Claims) // a sidecar may be its parent's rival
	decided = slices.Clone(decided)
	for i, c := range decided {
		at := slices.IndexFunc(r.Claims, func(was model.Claim) bool {
			return path.Base(was.Hook) == path.Base(c.Hook) && was.Key == c.Key && was.Holder == c.Holder && was.Partial == c.Partial
		})
		if at < 0 && c.ImpliedBy == "" {
			notes = append(notes, fmt.Sprintf("the claim of %s is new, and the record does not say who held that key; it counts as free", claims.Name(c)))
		} else if at >= 0 && r.Claims[at].HeldBy != "" && c.HeldBy == "" {
			was := r.Claims[at]
			decided[i].HeldBy, decided[i].Lost, decided[i].FreeAt = was.HeldBy, was.Lost, was.FreeAt
			notes = append(notes, fmt.Sprintf("that %q held %q is taken from the record", was.HeldBy, c.Key))
		}
	}
	*d = claims.Settle(*d, decided)
	return notes
}

// precedentNotes is about the violations under ratchet that the record had to decide, or could not.
func (r Record) precedentNotes(d model.Decision) (notes []string) {
	before := statements(r.Decision)
	for _, v := range d.Violations {
		note := ""
		switch {
		case v.Mode != string(hooks.Ratchet):
		case v.KnownFrom == model.FromPrecedent:
			note = fmt.Sprintf("what %s tolerates under ratchet is taken from the record", v.Hook)
		case v.KnownFrom == "" && slices.ContainsFunc(refusalsBy(v.Hook, d), func(s string) bool { return !slices.Contains(before, s) }):
			note = fmt.Sprintf("the record has no precedents, so %s refuses under ratchet what it may tolerate for a service that runs", v.Hook)
		}
		if note != "" && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return notes
}

func refusalsBy(hook string, d model.Decision) []string {
	return statements(model.Decision{
		Denials:        slices.DeleteFunc(slices.Clone(d.Denials), func(m model.Message) bool { return m.Hook != hook }),
		RejectedChecks: slices.DeleteFunc(slices.Clone(d.RejectedChecks), func(r model.RejectedCheck) bool { return r.Hook != hook }),
	})
}

// causes lists what, besides the hooks, may have made the two decisions differ.
func (r Record) causes(now Replay, hasProbed bool) (notes []string) {
	if r.Hooks == "" {
		notes = append(notes, "no hook was asked for the recorded decision")
	}
	if fields := r.Request.Redacted; len(fields) > 0 {
		notes = append(notes, "the record lacks the secrets in "+strings.Join(fields, " and ")+", so hooks see placeholders there")
	}
	if slices.Contains(slices.Collect(maps.Values(labelsOf(r.Request.Source))), redact.Placeholder) {
		notes = append(notes, "of a container's labels, the record has only the values of those that a policy named then")
	}
	for _, name := range slices.Sorted(maps.Keys(r.Request.Probes)) {
		if p := r.Request.Probes[name]; p.Code == nil && p.Error == "" {
			notes = append(notes, fmt.Sprintf("probe %s had not answered yet, and until it does a registered service keeps its labels", name))
		}
	}
	if probing := now.Decision.Probing; probing != nil {
		for _, p := range probing.Probes {
			if _, isRecorded := r.Request.Probes[p.Name]; hasProbed {
				notes = append(notes, fmt.Sprintf("probe %s has been run again from here, and may have found something else", p.Name))
			} else if !isRecorded {
				notes = append(notes, fmt.Sprintf("the record has no result of probe %s", p.Name))
			}
		}
	}
	return notes
}

// hiddenLabels returns a note for each label that hooks read, and of which they see a placeholder.
func (r Record) hiddenLabels(d model.Decision) (notes []string) {
	labels := labelsOf(r.Request.Source)
	for _, name := range slices.Compact(slices.Clone(d.LabelNames)) {
		if labels[name] == redact.Placeholder {
			notes = append(notes, fmt.Sprintf("the record lacks the value of the label %q, which hooks read; they see a placeholder", name))
		}
	}
	return notes
}

// unreadOutput returns a note for each recorded answer of which hooks may read more than the code.
func unreadOutput(probing *model.Probing) (notes []string) {
	if probing == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(probing.Results)) {
		if probing.Results[name].Error == "" && ReadsOutput(probing, name) {
			notes = append(notes, fmt.Sprintf("the record lacks the output of probe %s, which hooks may read; they see an empty one", name))
		}
	}
	return notes
}

// ReadsOutput reports whether hooks may read more of a probe's answer than its code.
func ReadsOutput(probing *model.Probing, name string) bool {
	return probing.Reads == nil || slices.ContainsFunc(probing.Reads, func(p model.ProbePath) bool {
		return (p.Probe == "" || p.Probe == name) && (len(p.Keys) == 0 || p.Keys[0] == "output" || p.Keys[0] == "json")
	})
}

// Differences returns the lines of a diff from one decision to another on the same request.
func Differences(from, to model.Decision) (lines []string) {
	if from.Verdict != to.Verdict {
		lines = append(lines, fmt.Sprintf("~ verdict: %s -> %s", from.Verdict, to.Verdict))
	}
	before, after := statements(from), statements(to)
	for _, statement := range before {
		if !slices.Contains(after, statement) {
			lines = append(lines, "- "+statement)
		}
	}
	for _, statement := range after {
		if !slices.Contains(before, statement) {
			lines = append(lines, "+ "+statement)
		}
	}
	for _, change := range model.Diff(from.Service.Redacted().WithDefaults(), to.Service.Redacted().WithDefaults()) {
		lines = append(lines, edits.Lines(change)...)
	}
	return lines
}

// statements are what a decision says besides its verdict and its service. An entry point may add warnings of its own, which are left out.
func statements(d model.Decision) (all []string) {
	add := func(kind string, messages ...model.Message) {
		for _, m := range messages {
			_, m.Hook = path.Split(m.Hook) // its author tries a release's policy as one of their own
			all = append(all, kind+m.String())
		}
	}
	add("error: ", d.Errors...)
	add("deny: ", d.Denials...)
	add("warn: ", slices.DeleteFunc(slices.Clone(d.Warnings), func(m model.Message) bool { return m.Hook == "" })...)
	add("dry run: ", d.DryRun...)
	for _, r := range d.RejectedChecks {
		add("reject check: ", model.Message{Hook: r.Hook, Message: r.ID + ": " + r.Reason})
	}
	for _, c := range d.Claims {
		add("claim: ", model.Message{Hook: c.Hook, Message: claims.Name(c)})
	}
	return all
}
