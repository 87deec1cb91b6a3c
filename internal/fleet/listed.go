package fleet

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"path"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/policies"
)

// Datacenter is what a plan needs beside the members' reports.
type Datacenter struct {
	// Instances are the catalog's, from precedent.FromCatalog.
	Instances []model.Precedent
	// Timeout bounds the judging of them, with timePerInstance more for each.
	Timeout time.Duration
	// Release has the hooks of the planned release alone, and InForce those of the pointer's, which may be none.
	Release, InForce *hooks.Chain
	// Archive is the planned release, packed.
	Archive []byte
	Members []Listed
	// InForceIsLost is set if the release in force cannot be read. InForce then has no hooks.
	InForceIsLost bool
	Claims        claims.Storage
	// Nodes are those with a member. Without a coordinator, nobody enters the claims of the others.
	Nodes          map[model.Key]bool
	HasCoordinator bool
}

// listed is an instance of the catalog, with what the release makes of it.
type listed struct {
	*model.Precedent
	// isCovered is set if a member has judged its submission. Only its claims are known then.
	isCovered bool
	// holds are the claims of the registered version, and wants those of its next registration.
	holds, wants []model.Claim

	findings      []audit.Finding
	additions     Additions
	isStillDenied bool
}

func (l *listed) instance() audit.Instance {
	return audit.Instance{Node: l.Environment.Node.Name, ID: l.Service.ID, Namespace: l.Service.ScopedID().Namespace}
}

func keyOf(i audit.Instance) model.Key { return model.NewKey(i.Node, i.Namespace, i.ID) }

func (l *listed) find(kind audit.Kind, hook, message string) {
	l.findings = append(l.findings, audit.Finding{Hook: hook, Kind: kind, Message: cut(message, maxText)})
}

func (l *listed) has(kind audit.Kind) bool {
	return slices.ContainsFunc(l.findings, func(f audit.Finding) bool { return f.Kind == kind })
}

// timePerInstance is many times what a decision takes.
const timePerInstance = 5 * time.Millisecond

// Complete judges from the catalog the instances that no member has judged, and then settles the claims of all.
func (p *Plan) Complete(ctx context.Context, dc Datacenter) {
	all := make([]listed, len(dc.Instances))
	limit := dc.Timeout + time.Duration(len(all))*timePerInstance
	inTime, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var judging errgroup.Group
	judging.SetLimit(runtime.GOMAXPROCS(0))
	for i := range all {
		l := &all[i]
		l.Precedent = &dc.Instances[i]
		l.wants, l.isCovered = p.claimsOfCovered(keyOf(l.instance()))
		judging.Go(func() error {
			if !l.isCovered {
				dc.judge(inTime, l)
			}
			dc.countClaims(inTime, l)
			return nil
		})
	}
	_ = judging.Wait() // none fails
	if inTime.Err() != nil {
		p.Gaps = append(p.Gaps, fmt.Sprintf("the catalog was not judged within %s; mend the slow hook, or raise --timeout", limit))
	}
	if err := dc.settleClaims(ctx, all); err != nil {
		p.Gaps = append(p.Gaps, "the claims in KV cannot be read: "+err.Error())
	}
	if len(p.older) > 0 && slices.ContainsFunc(dc.Release.Hooks(), isRatchet) {
		p.Gaps = append(p.Gaps, fmt.Sprintf("the registrar on %s is too old to read a baseline, "+
			"so there ratchet refuses a violator that moves or returns; upgrade it", Few(p.older)))
	}
	p.add(all)
	p.Probes.compare(dc.InForce.Probes(), dc.Release.Probes())
	p.Gaps = append(p.Gaps, dc.libraryGaps(p.Ungoverned.Instances > 0)...)
	p.Baseline = dc.ofRelease(p.Baseline)
}

func isRatchet(h hooks.Hook) bool { return h.Mode == hooks.Ratchet }

func (p *Plan) claimsOfCovered(key model.Key) (_ []model.Claim, isCovered bool) {
	onOwnNode := model.Key{Namespace: key.Namespace, ID: key.ID}
	if wants, found := p.covered[coveredKey{NodeKey(key.Node), digestOf(onOwnNode)}]; found {
		return wants, true
	}
	wants, found := p.covered[coveredKey{instance: digestOf(key)}]
	return wants, found
}

// add counts no instance as denied twice, since a member may report one that it does not cover.
func (p *Plan) add(all []listed) {
	var ofMembers, ofCatalog audit.Collector
	isCounted := map[model.Key]bool{}
	for _, f := range p.Findings {
		ofMembers.Add(f)
		for _, i := range f.Instances {
			isCounted[keyOf(i)] = isCounted[keyOf(i)] || f.Kind == audit.Denied
		}
	}
	for _, l := range all {
		found := &ofMembers
		if !l.isCovered {
			found = &ofCatalog
			p.Ungoverned.Instances++
		}
		for _, f := range l.findings {
			f.Service, f.Instances = l.Service.Name, []audit.Instance{l.instance()}
			found.Add(f)
		}
		switch {
		case isCounted[keyOf(l.instance())]:
		case l.isStillDenied:
			p.StillDenied++
		case l.has(audit.Denied):
			p.Denied++
		case l.has(Unforeseen):
			p.Unforeseen++
		}
		p.Baseline.Violations = append(p.Baseline.Violations, l.additions.Violations...)
		p.Baseline.Unseen = append(p.Baseline.Unseen, l.additions.Unseen...)
	}
	p.Findings, p.Ungoverned.Findings = ofMembers.Findings(), ofCatalog.Findings()
}

// ofRelease sorts additions, and leaves out the violations of the members' own hooks.
func (dc Datacenter) ofRelease(a Additions) Additions {
	isLocal := func(v Violation) bool { return !dc.hasHook(v.Hook) }
	a.Violations = slices.DeleteFunc(sortedViolations(a.Violations), isLocal)
	a.Unseen = append([]ServiceName{}, a.Unseen...)
	slices.SortFunc(a.Unseen, ServiceName.compare)
	a.Unseen = slices.Compact(a.Unseen)
	return a
}

func (dc Datacenter) hasHook(name string) bool {
	return slices.ContainsFunc(dc.Release.Hooks(), func(h hooks.Hook) bool { return h.Name == name })
}

// judge foresees the next registration of an instance whose submission is not known.
func (dc Datacenter) judge(ctx context.Context, l *listed) {
	next := *l.Precedent
	next.Edited = l.Edited && len(editorsOnlyIn(dc.Release, dc.InForce)) == 0 // or else it has yet to get the new ones
	c := change{before: foresee(ctx, dc.InForce, *l.Precedent), after: foresee(ctx, dc.Release, next), isRunning: true}
	findings, _ := c.findings()
	for _, f := range findings {
		switch f.Kind {
		case audit.Rewrite: // of what hooks may have edited already, or of a guess
		case audit.Error, audit.NotPreviewed:
			l.find(Unforeseen, f.Hook, "it cannot be judged as the catalog lists it: "+f.Message)
		default:
			l.findings = append(l.findings, f)
		}
	}
	l.wants, l.isStillDenied, l.additions.Violations = c.after.Claims, c.isStillDenied(), c.lacking()
	dc.noteHiddenInput(l, c.after)
	if l.Edited {
		dc.noteUndoneEdits(l)
	}
	if dc.InForceIsLost { // what was deleted on purpose cannot be told from what is new
		l.additions = Additions{}
	}
}

// foresee turns the decision on a service that runs into that on its copy, for which ratchet has only the baseline.
func foresee(ctx context.Context, chain *hooks.Chain, p model.Precedent) model.Decision {
	d, _ := chain.JudgePrecedent(ctx, p) // the errors that refuse a service are in the decision
	for _, v := range d.Violations {
		if hooks.Mode(v.Mode) != hooks.Ratchet || v.KnownFrom != "" {
			continue
		}
		d.Denials = append(d.Denials, model.Message{Hook: v.Hook, Message: v.Message})
		// The hook's warnings would call the violation tolerated.
		d.Warnings = slices.DeleteFunc(d.Warnings, func(m model.Message) bool { return m.Hook == v.Hook })
		if d.Verdict == model.Allow {
			d.Verdict = model.Deny
		}
	}
	return d
}

// isWaived reports whether a service is exempt from all that a hook can do to it.
func (dc Datacenter) isWaived(h hooks.Hook, d model.Decision) bool {
	if !h.NeverClaims || h.EditsExempt {
		return false
	}
	return slices.ContainsFunc(dc.Release.Exemptions(), func(e hooks.Exemption) bool {
		return e.Hook == h.Name && len(e.Messages) == 0 &&
			slices.Contains(d.Exemptions, model.Message{Hook: e.Hook, Message: e.Reason})
	})
}

// noteHiddenInput names the hooks that may deny an instance for something that the catalog does not show.
func (dc Datacenter) noteHiddenInput(l *listed, d model.Decision) {
	const reads = "the hook reads what the catalog does not show, such as the caller or how checks are defined; "
	for _, h := range dc.Release.Hooks() {
		if h.ReadsOnlyListing || !h.Mode.Enforces() || dc.isWaived(h, d) {
			continue
		}
		if !isRatchet(h) {
			l.find(Unforeseen, h.Name, reads+"use ratchet until the service has registered through a member")
			continue
		}
		lacking := slices.DeleteFunc(namesOf(d.Service), func(n ServiceName) bool {
			return h.Baseline.IsUnseen(n.Service, n.Namespace)
		})
		if len(lacking) == 0 {
			continue
		}
		l.find(Unforeseen, h.Name, reads+"the baseline must have the name as unseen")
		for _, n := range lacking {
			if !dc.isInForce(h, n) {
				l.additions.Unseen = append(l.additions.Unseen, n)
			}
		}
	}
}

// isInForce reports whether a name's `unseen` is missing on purpose: the same hook enforces or ratchets
// already, or the baseline in force has the entry.
func (dc Datacenter) isInForce(h hooks.Hook, n ServiceName) bool {
	return slices.ContainsFunc(dc.InForce.Hooks(), func(earlier hooks.Hook) bool {
		isSame := isSameRule(earlier, h) && earlier.Mode.Enforces()
		return isSame || earlier.Baseline.IsUnseen(n.Service, n.Namespace)
	})
}

// isSameRule leaves out the mode. A policy's digest changes with any other policy, but the library's code does not.
func isSameRule(a, b hooks.Hook) bool {
	if a.Name != b.Name || a.Digest == b.Digest {
		return a.Name == b.Name
	}
	_, notInLibrary := fs.Stat(policies.Files(), path.Base(a.Name))
	return a.Kind == hooks.Policy && b.Kind == hooks.Policy && notInLibrary == nil && bytes.Equal(a.Params, b.Params)
}

func namesOf(s model.Service) []ServiceName {
	namespace := s.ScopedID().Namespace
	names := []ServiceName{{s.Name, namespace}}
	if sidecar := s.Sidecar(); sidecar != nil {
		names = append(names, ServiceName{sidecar.Name, namespace})
	}
	return names
}

// noteUndoneEdits names the hooks in force whose edits may be why an instance passes, and that the release changes.
func (dc Datacenter) noteUndoneEdits(l *listed) {
	mayDeny := func(h hooks.Hook) bool { return h.Validator != nil && h.Mode.Enforces() }
	if !slices.ContainsFunc(dc.Release.Hooks(), mayDeny) {
		return
	}
	for _, h := range editorsOnlyIn(dc.InForce, dc.Release) {
		l.find(Unforeseen, h.Name,
			"the release changes this hook, which may have edited the instance, and what was submitted is not known")
	}
}

// editorsOnlyIn returns the hooks that can edit in one chain, and not in the same way in another.
func editorsOnlyIn(chain, other *hooks.Chain) []hooks.Hook {
	edits := func(h hooks.Hook) bool { return h.Mutator != nil && h.Mode != hooks.DryRun }
	return slices.DeleteFunc(chain.Hooks(), func(h hooks.Hook) bool {
		editsAlike := func(o hooks.Hook) bool { return isSameRule(h, o) && edits(o) }
		return !edits(h) || slices.ContainsFunc(other.Hooks(), editsAlike)
	})
}
