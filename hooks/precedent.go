package hooks

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// JudgePrecedent decides on a service that runs, as if all its violations were known: its denials are those that no
// baseline would soften. KnownFrom says whether a hook's baseline has a violation already, in any mode. The error
// is that of any hook, even in a dry run, and means that violations may be missing.
func (c *Chain) JudgePrecedent(ctx context.Context, p model.Precedent) (model.Decision, error) {
	now := time.Now()
	judged := overrun.Do(func(job *overrun.Job) *admission {
		return (&admission{chain: c, job: job, now: now}).judgePrecedent(ctx, p, nil)
	})
	judged.listViolations()
	if len(judged.failures) > 0 {
		return judged.decision, judged.failures[0].failure()
	}
	return judged.decision, nil
}

// ViolationsOf returns what a baseline must have for a service that runs. See [Chain.JudgePrecedent].
func (c *Chain) ViolationsOf(ctx context.Context, p model.Precedent) ([]model.Violation, error) {
	d, err := c.JudgePrecedent(ctx, p)
	return d.Violations, err
}

// judgedPrecedent is a precedent while hooks are asked about it.
type judgedPrecedent struct{ model.Precedent }

// hasCheck is true of any check if it is not known which are registered.
func (p *judgedPrecedent) hasCheck(id string) bool {
	return p.Checks == nil || slices.ContainsFunc(p.Checks, func(c model.CheckState) bool { return strings.EqualFold(c.ID, id) })
}

// isConsuls reports whether Consul has made a check: one for maintenance, or for a sidecar that has none.
func isConsuls(c model.CheckState) bool {
	return strings.HasPrefix(c.ID, "_service_maintenance:") || strings.HasPrefix(c.Name, "Connect Sidecar ")
}

func checkIDs(p model.Precedent) (ids []string) {
	if p.Checks == nil {
		p.Checks = admit.ChecksOf(p.Service.WithDefaults())
	}
	for _, c := range p.Checks {
		if !isConsuls(c) {
			ids = append(ids, c.ID)
		}
	}
	return ids
}

// judgePrecedent asks hooks about a precedent, off the record. lender may be nil.
//
// The submission behind one that has been edited is not known. It may have lacked the edits that it
// has, and hooks may have new ones for it, so it has the violations that it has with edits and without.
func (a *admission) judgePrecedent(ctx context.Context, p model.Precedent, lender *admission) *admission {
	judge := func(req model.Request, asItStands bool) *admission {
		aside := &admission{chain: a.chain, job: a.job, now: a.now, validateOnly: asItStands, precedent: &judgedPrecedent{p}}
		aside.secrets.unread = slices.Clone(a.sharedSecrets)
		aside.admit(ctx, req)
		return aside
	}
	p.Service = model.Unsealed(p.Service, a.request.Service, a.edited)
	if !p.Listed { // Labelled stands for them
		p.Probes = nil
	}
	own := p.Request
	if p.Listed {
		own = withCheckDefinitions(p, lender)
	} else {
		own.Service = withUndefinedChecksLent(own.Service, a.request.Service.WithDefaults().Checks)
	}
	lent := own
	if lender != nil {
		lent.Source, lent.Caller = lender.request.Source, lender.request.Caller
	}
	if !p.Edited {
		byLender := judge(lent, false)
		for _, labels := range p.Labelled {
			labelled := lent
			labelled.Service = byLender.decision.Service.WithLabelsOf(model.Unsealed(labels, a.request.Service, a.edited))
			byLender.merge(judge(labelled, true))
		}
		if lender == nil || instanceOf(own) == instanceOf(lender.request) {
			return byLender
		}
		// A caller for whom hooks would set another value, say another team, did not register another instance.
		if alone := judge(own, false); slices.ContainsFunc(model.Diff(alone.decision.Service, byLender.decision.Service), replacesAValue) {
			return alone
		}
		return byLender
	}
	bothWays := func(req model.Request) (judged *admission, edited model.Service) {
		again := judge(req, false)
		if len(again.decision.Changes)+len(again.decision.Errors) == 0 {
			return again, again.decision.Service
		}
		judged = judge(req, true)
		judged.merge(again)
		return judged, again.decision.Service
	}
	judged, edited := bothWays(own)
	if lender != nil {
		// Its edits tell more: a caller for whom hooks would edit it otherwise in any way did not register it.
		if byLender, editedForLender := bothWays(lent); reflect.DeepEqual(editedForLender, edited) {
			judged.merge(byLender)
		}
	}
	return judged
}

func replacesAValue(c model.Change) bool { return string(c.From) != "null" && string(c.To) != "null" }

// merge adds the violations in another version of the same precedent. One that hooks fail on has none to add.
func (a *admission) merge(other *admission) {
	for _, v := range slices.Concat(other.violations, other.rejections) {
		if !slices.Contains(a.violations, v) && !slices.Contains(a.rejections, v) {
			a.violations = append(a.violations, v)
		}
	}
}

// withUndefinedChecksLent gives each check of a submission whose definition was never seen that of an offered check with its ID.
func withUndefinedChecksLent(s model.Service, offered []model.Check) model.Service {
	s.Checks = slices.Clone(s.Checks)
	for i, c := range s.Checks {
		if at := slices.IndexFunc(offered, func(o model.Check) bool { return o.ID == c.ID }); at >= 0 && c.Notes == admit.UnknownDefinition {
			s.Checks[i] = offered[at]
		}
	}
	return s
}

// withCheckDefinitions gives a listed service and its sidecar the checks that they have.
func withCheckDefinitions(p model.Precedent, lender *admission) model.Request {
	var offered model.Service
	if lender != nil {
		offered = lender.request.Service.WithDefaults()
		if p.Edited {
			offered = lender.edited
		}
	}
	req := p.Request
	isOwn := lender != nil && instanceOf(req) == instanceOf(lender.request)
	var define func(s model.Service, offered *model.Service) model.Service
	define = func(s model.Service, offered *model.Service) model.Service {
		offered = cmp.Or(offered, &model.Service{})
		checks := pairChecks(s, p.Checks, offered.Checks, isOwn)
		for _, c := range checks {
			if !admit.IsDefined(c) {
				req.GuessedChecks++
			}
		}
		s.Checks = admit.Guess(checks, s, "10s", "2s")
		if sidecar := s.Sidecar(); sidecar != nil {
			defined := define(*sidecar, offered.Sidecar())
			if like := offered.Sidecar(); like != nil && like.Port == 0 { // the agent chooses it
				defined.Port = 0
			}
			s = s.WithSidecar(&defined)
		}
		return s
	}
	req.Service = define(req.Service, &offered)
	return req
}

// pairChecks returns the checks of s. Each has the definition that Consul shows, or else that of an offered check of
// its ID, or of its type; or it stays bare. If they are offered for this very instance, a fingerprint must match.
func pairChecks(s model.Service, states []model.CheckState, offered []model.Check, isOwn bool) (checks []model.Check) {
	states = slices.DeleteFunc(slices.Clone(states), func(c model.CheckState) bool { return c.ServiceID != s.ID || isConsuls(c) })
	spare := slices.DeleteFunc(slices.Clone(offered), func(c model.Check) bool {
		return slices.ContainsFunc(states, func(state model.CheckState) bool { return state.ID == c.ID })
	})
	for _, state := range states {
		marked := model.CheckType(marks.CheckType(state.Notes))
		hasID := func(c model.Check) bool { return c.ID == state.ID }
		fits := func(c model.Check) bool {
			if isOwn && marked != "" {
				return strings.HasSuffix(state.Notes, admit.Fingerprint(c, marked))
			}
			return state.Type == "" || c.Notes == admit.UnknownDefinition || c.Type == state.Type || marked == model.CheckTTL && c.Type == model.CheckScript
		}
		check := model.Check{ID: state.ID, Name: state.Name, Type: cmp.Or(state.Type, marked)}
		if i := slices.IndexFunc(s.Checks, hasID); i >= 0 {
			check = s.Checks[i]
		} else if i := slices.IndexFunc(offered, hasID); i >= 0 && fits(offered[i]) {
			check = offered[i]
		} else if i := slices.IndexFunc(spare, fits); i >= 0 {
			check = spare[i]
			check.ID, spare = state.ID, slices.Delete(spare, i, i+1)
		}
		checks = append(checks, check)
	}
	return checks
}

// asListed returns a request as the catalog would show it, had no hook edited it.
func asListed(req model.Request) model.Precedent {
	submitted := req.Service.WithDefaults()
	service := submitted.AsSubmitted()
	if sidecar := submitted.Sidecar(); sidecar != nil {
		service = service.WithSidecar(new(sidecar.AsSubmitted()))
	}
	listed := admit.Listed(service, req.Environment.Node)
	listed.Probes = req.Probes // the catalog shows the labels that they give
	return model.Precedent{Request: listed, Listed: true, Checks: admit.ChecksOf(submitted)}
}
