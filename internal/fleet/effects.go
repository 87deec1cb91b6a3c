package fleet

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/preview"
	"github.com/policy-registrar/registrar/internal/support/edits"
)

// Allowed is the kind of finding for a denial that a release ends.
const Allowed audit.Kind = "no longer denied"

// gravity orders the kinds of finding.
var gravity = []audit.Kind{audit.Error, audit.Denied, audit.Rewrite, audit.Warning, audit.DryRun, Allowed, audit.Possible}

// Gravity is lower for a graver kind.
func Gravity(kind audit.Kind) int {
	if i := slices.Index(gravity, kind); i >= 0 {
		return i
	}
	return len(gravity)
}

// These are said of a service of which a preview knows nothing.
const (
	notInTime = "not judged in time; give a longer --timeout"
	notRead   = "its source cannot be read in full, so what it submits is not known"
)

// EffectsOf sums up a comparison of two releases. A service that was not judged in time is among the errors,
// so that no publisher, of any version, takes it for safe.
func EffectsOf(differences []preview.Difference) (effects Effects) {
	var found audit.Collector
	for _, d := range differences {
		node := cmp.Or(d.After.Node, d.Node) // the first is spelt as it was submitted
		at := []audit.Instance{{Node: node, ID: d.ID, Namespace: d.Namespace}}
		if d.Entry == nil {
			found.Add(audit.Finding{Service: d.Running.Name, Kind: audit.NotPreviewed, Message: notRead, Instances: at})
			continue
		} else if !d.Judged {
			effects.NotJudged++
			found.Add(audit.Finding{Service: d.Entry.Service.Name, Kind: audit.Error, Message: notInTime, Instances: at})
			continue
		}
		effects.Judged++
		findings, isEdited := findingsOf(d.Before, d.After)
		for _, f := range findings {
			f.Service, f.Instances = d.Entry.Service.Name, at
			found.Add(f)
		}
		if d.After.Verdict == model.Deny && d.Before.Verdict != model.Deny {
			effects.Denied++
		} else if isEdited {
			effects.Rewritten++
		}
		if after := d.After.Service; isEdited && d.Healthy {
			watched := Watched{Service: after.Name, Namespace: after.ScopedID().Namespace, ID: after.ID, Node: node}
			effects.Healthy = append(effects.Healthy, watched)
		}
	}
	effects.Findings = found.Findings()
	slices.SortStableFunc(effects.Findings, func(a, b audit.Finding) int { return Gravity(a.Kind) - Gravity(b.Kind) })
	return effects
}

// findingsOf returns what is new in a decision, without saying of which service.
func findingsOf(before, after model.Decision) (findings []audit.Finding, isEdited bool) {
	add := func(kind audit.Kind, now, earlier []model.Message) {
		for _, m := range now {
			if !slices.Contains(earlier, m) {
				findings = append(findings, audit.Finding{Hook: m.Hook, Kind: kind, Message: cut(m.Message, maxText)})
			}
		}
	}
	add(audit.Error, after.Errors, before.Errors)
	if len(findings) == 0 && admit.CauseOf(after) == admit.HookFailed { // it fails already, so it holds up no release
		add(audit.NotPreviewed, after.Errors, nil)
	}
	add(audit.Denied, after.Denials, before.Denials)
	add(audit.Warning, after.Warnings, before.Warnings)
	add(audit.Warning, rejections(after), rejections(before))
	add(audit.DryRun, after.DryRun, before.DryRun)
	if after.Verdict != model.Allow {
		return findings, false
	}
	add(Allowed, before.Denials, nil)
	changes := model.Diff(before.Service, after.Service)
	for _, change := range changes {
		for _, line := range edits.Lines(change) {
			add(audit.Rewrite, []model.Message{{Hook: editor(change, before, after), Message: line}}, nil)
		}
	}
	return findings, len(changes) > 0
}

func rejections(d model.Decision) (messages []model.Message) {
	for _, r := range d.RejectedChecks {
		messages = append(messages, model.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason})
	}
	return messages
}

// editor names the hook behind a difference: the first whose edit of that field is new, or else one whose edit is gone.
func editor(difference model.Change, before, after model.Decision) string {
	for _, pair := range [][2]model.Decision{{after, before}, {before, after}} {
		for _, c := range pair[0].Changes {
			isSame := func(other model.Change) bool {
				return other.Hook == c.Hook && slices.Equal(edits.Lines(other), edits.Lines(c))
			}
			if edits.Overlap(c.Path, difference.Path) && !slices.ContainsFunc(pair[1].Changes, isSame) {
				return c.Hook
			}
		}
		for _, r := range pair[0].RejectedChecks {
			if !slices.Contains(pair[1].RejectedChecks, r) && edits.IsOfCheck(difference.Path, r.ID) {
				return r.Hook
			}
		}
	}
	return ""
}
