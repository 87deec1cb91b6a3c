package fleet

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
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

// Submitted is a service as its source or its client gave it, with its registered version.
type Submitted struct {
	Request   core.Request
	IsHealthy bool
	// Node is empty for the member's own.
	Node string
}

// difference is what other hooks change for one service.
type difference struct {
	findings           []audit.Finding
	isDenied, isEdited bool
	watched            Watched
}

// Compare judges each service with two sets of hooks. It changes nothing, and takes no claim.
func Compare(ctx context.Context, services []Submitted, before, after core.Admitter) Effects {
	differences := make([]difference, len(services))
	var judging errgroup.Group
	judging.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range services {
		judging.Go(func() error {
			differences[i] = differenceOf(s.Request.Service, admit.Judge(ctx, before, s.Request), admit.Judge(ctx, after, s.Request))
			return nil
		})
	}
	_ = judging.Wait() // none fails

	effects := Effects{Judged: len(services)}
	var found audit.Collector
	for i, d := range differences {
		id := services[i].Request.Service.ScopedID()
		for _, f := range d.findings {
			f.Instances = []audit.Instance{{Node: services[i].Node, ID: id.ID, Namespace: id.Namespace}}
			found.Add(f)
		}
		if d.isDenied {
			effects.Denied++
		} else if d.isEdited {
			effects.Rewritten++
		}
		if d.isEdited && services[i].IsHealthy {
			d.watched.Node = services[i].Node
			effects.Healthy = append(effects.Healthy, d.watched)
		}
	}
	effects.Findings = found.Findings()
	slices.SortStableFunc(effects.Findings, func(a, b audit.Finding) int { return cmp.Compare(Gravity(a.Kind), Gravity(b.Kind)) })
	return effects
}

func differenceOf(submitted core.Service, before, after core.Decision) difference {
	id := after.Service.ScopedID()
	d := difference{isDenied: after.Verdict == core.Deny && before.Verdict != core.Deny, watched: Watched{Service: after.Service.Name, Namespace: id.Namespace, ID: id.ID}}
	add := func(kind audit.Kind, now, earlier []core.Message) {
		for _, m := range now {
			if !slices.Contains(earlier, m) {
				d.findings = append(d.findings, audit.Finding{Hook: m.Hook, Service: submitted.Name, Kind: kind, Message: cut(m.Message, maxText)})
			}
		}
	}
	add(audit.Error, after.Errors, before.Errors)
	add(audit.Denied, after.Denials, before.Denials)
	add(audit.Warning, after.Warnings, before.Warnings)
	add(audit.Warning, rejections(after), rejections(before))
	add(audit.DryRun, after.DryRun, before.DryRun)
	if after.Verdict != core.Allow {
		return d
	}
	add(Allowed, before.Denials, nil)
	for _, change := range core.Diff(before.Service, after.Service) {
		d.isEdited = true
		for _, line := range edits.Lines(change) {
			add(audit.Rewrite, []core.Message{{Hook: editor(change, before, after), Message: line}}, nil)
		}
	}
	return d
}

func rejections(d core.Decision) (messages []core.Message) {
	for _, r := range d.RejectedChecks {
		messages = append(messages, core.Message{Hook: r.Hook, Message: "check " + strconv.Quote(r.ID) + " rejected: " + r.Reason})
	}
	return messages
}

// editor names the hook behind a difference: the first whose edit of that field is new, or else one whose edit is gone.
func editor(difference core.Change, before, after core.Decision) string {
	for _, pair := range [][2]core.Decision{{after, before}, {before, after}} {
		for _, c := range pair[0].Changes {
			isSame := func(other core.Change) bool {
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
