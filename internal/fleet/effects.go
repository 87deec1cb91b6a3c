package fleet

import (
	"cmp"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/preview"
)

// Allowed is the kind of finding for a denial that a release ends.
const Allowed audit.Kind = "no longer denied"

// Unforeseen is the kind of finding for an instance that a hook may refuse for what the catalog does not show.
const Unforeseen audit.Kind = "not foreseen"

// gravity orders the kinds of finding.
var gravity = []audit.Kind{
	audit.Error, audit.Denied, Unforeseen, audit.Rewrite, audit.Warning, audit.DryRun, Allowed, audit.Possible,
}

// Gravity is lower for a graver kind.
func Gravity(kind audit.Kind) int {
	if i := slices.Index(gravity, kind); i >= 0 {
		return i
	}
	return len(gravity)
}

// These are said of a service of which a preview knows nothing.
const (
	failsAlready = "a hook fails on it already"
	notInTime    = "not judged in time; give a longer --timeout"
	notRead      = "its source cannot be read in full, so what it submits is not known"
)

// EffectsOf sums up a comparison of two releases. A service that was not judged in time is among the errors,
// so that no publisher, of any version, takes it for safe.
func EffectsOf(differences []preview.Difference) (effects Effects) {
	var found audit.Collector
	for _, d := range differences {
		node := cmp.Or(d.After.Node, d.Node) // the first is spelt as it was submitted
		at := []audit.Instance{{Node: node, ID: d.ID, Namespace: d.Namespace}}
		if d.Recovered { // the catalog shows as much of it
			continue
		} else if d.Entry == nil {
			found.Add(audit.Finding{Service: d.Running.Name, Kind: audit.NotPreviewed, Message: notRead, Instances: at})
			continue
		} else if !d.Judged && d.FailsAlready() {
			found.Add(audit.Finding{Service: d.Entry.Service.Name, Kind: audit.NotPreviewed, Message: failsAlready, Instances: at})
			continue
		} else if !d.Judged {
			effects.NotJudged++
			found.Add(audit.Finding{Service: d.Entry.Service.Name, Kind: audit.Error, Message: notInTime, Instances: at})
			continue
		}
		effects.Judged++
		change := change{before: d.Before, after: d.After, isRunning: isRunningAsSubmitted(d.Submission)}
		newProbes := change.newProbes()
		if len(newProbes) > 0 {
			change.after.Service = withoutRemovals(d.Before.Service, d.After.Service)
		}
		findings, isEdited := change.findings()
		for _, probe := range newProbes {
			findings = append(findings, unforeseenResult(probe))
		}
		for _, f := range findings {
			f.Service, f.Instances = d.Entry.Service.Name, at
			found.Add(f)
		}
		switch {
		case change.isNewlyDenied():
			effects.Denied++
			if isRefusedByResult(d.After) {
				effects.DeniedByResult++
			}
		case change.isStillDenied():
			effects.StillDenied++
		case isEdited:
			effects.Rewritten++
		}
		effects.Lacking = append(effects.Lacking, change.lacking()...)
		if change.isRunning && d.After.Verdict != model.Error {
			instance := digestOf(model.NewKey(node, d.Namespace, d.ID))
			effects.Covered = append(effects.Covered, Covered{Instance: instance, Claims: d.After.Claims})
		}
		if d.Running == nil {
			continue
		}
		effects.Running++
		if move := d.Move(); move != "" {
			effects.Moved, effects.Move = effects.Moved+1, cmp.Or(effects.Move, cut(move, maxText/4))
			if isUnprobed(d) {
				effects.Unprobed, effects.UnprobedMove = effects.Unprobed+1, cmp.Or(effects.UnprobedMove, cut(move, maxText/4))
			}
		}
		if isEdited || change.asksOtherwise() {
			effects.watch(d, node, change.asksOtherwise())
		}
	}
	effects.Findings, effects.Lacking = found.Findings(), sortedViolations(effects.Lacking)
	slices.SortStableFunc(effects.Findings, func(a, b audit.Finding) int { return Gravity(a.Kind) - Gravity(b.Kind) })
	return effects
}

// isRunningAsSubmitted is false if nothing is registered, or an earlier version in place of one that was turned down.
func isRunningAsSubmitted(s model.Submission) bool {
	return s.Running != nil && (s.State != model.StateRetained || s.Outdated)
}
