package fleet

import (
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/support/edits"
)

// change is one service's next registration on any node, under the hooks in force and under a release.
type change struct {
	before, after model.Decision
	// isRunning is set if the service is registered as it was judged.
	isRunning bool
}

// ratchets reports whether a hook in the mode ratchet has found a violation.
func ratchets(d model.Decision, hook string) bool {
	return slices.ContainsFunc(d.Violations, func(v model.Violation) bool {
		return v.Hook == hook && hooks.Mode(v.Mode) == hooks.Ratchet
	})
}

// newDenials includes those of a hook that leaves ratchet, since nodes that know the service have tolerated them.
func (c change) newDenials() []model.Message {
	return slices.DeleteFunc(slices.Clone(c.after.Denials), func(m model.Message) bool {
		leavesRatchet := ratchets(c.before, m.Hook) && !ratchets(c.after, m.Hook)
		return slices.Contains(c.before.Denials, m) && !leavesRatchet
	})
}

// isNewlyDenied does not let a denial by ratchet hide a new one, since a running service may get past the first.
func (c change) isNewlyDenied() bool {
	if c.after.Verdict != model.Deny || c.before.Verdict != model.Deny {
		return c.after.Verdict == model.Deny
	}
	isFinal := func(m model.Message) bool { return !ratchets(c.before, m.Hook) }
	return c.isRunning && len(c.newDenials()) > 0 && !slices.ContainsFunc(c.before.Denials, isFinal)
}

func (c change) isStillDenied() bool {
	return c.isRunning && c.after.Verdict == model.Deny && !c.isNewlyDenied()
}

// lacking returns what `fleet apply` adds to a baseline. It leaves out what a hook in force enforces or ratchets
// already, so that an entry which someone has deleted stays deleted.
func (c change) lacking() (lacking []Violation) {
	for _, v := range c.after.Violations {
		isInForce := slices.ContainsFunc(c.before.Violations, func(earlier model.Violation) bool {
			return violationOf(earlier) == violationOf(v) && hooks.Mode(earlier.Mode).Enforces()
		})
		if c.isRunning && hooks.Mode(v.Mode) == hooks.Ratchet && v.KnownFrom == "" && !isInForce {
			lacking = append(lacking, violationOf(v))
		}
	}
	return lacking
}

// findings returns what is new, without saying of which service.
func (c change) findings() (findings []audit.Finding, isEdited bool) {
	before, after := c.before, c.after
	add := func(kind audit.Kind, now, earlier []model.Message) {
		for _, m := range now {
			if !slices.Contains(earlier, m) {
				findings = append(findings, audit.Finding{Hook: m.Hook, Kind: kind, Message: cut(m.Message, maxText)})
			}
		}
	}
	if before.Verdict != model.Error {
		add(audit.Error, after.Errors, before.Errors)
	} else if admit.CauseOf(after) == admit.HookFailed { // it fails already, so it holds up no release
		add(audit.NotPreviewed, after.Errors, nil)
	}
	add(audit.Denied, c.newDenials(), nil)
	add(audit.Warning, after.Warnings, before.Warnings)
	add(audit.Warning, rejections(after), rejections(before))
	add(audit.DryRun, after.DryRun, before.DryRun)
	if after.Verdict != model.Allow {
		return findings, false
	}
	add(Allowed, before.Denials, nil)
	changes := model.Diff(before.Service, after.Service)
	for _, edit := range changes {
		for _, line := range edits.Lines(edit) {
			add(audit.Rewrite, []model.Message{{Hook: editor(edit, before, after), Message: line}}, nil)
		}
	}
	return findings, len(changes) > 0
}

func rejections(d model.Decision) (messages []model.Message) {
	for _, r := range d.RejectedChecks {
		message := "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason
		messages = append(messages, model.Message{Hook: r.Hook, Message: message})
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
