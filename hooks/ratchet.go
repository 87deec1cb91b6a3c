package hooks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// ToleratedNote ends a warning that would be a denial or a rejected check for a new service.
const ToleratedNote = " (tolerated: a known violation)"

// compareAgainAfter is how long the mode ratchet refuses a violation before it looks for a precedent again.
const compareAgainAfter = time.Minute

// ratchet lists the violations in a hook's answer, and under [Ratchet] turns those that are known into warnings.
// It leaves the hook's own lists as they are.
func (a *admission) ratchet(ctx context.Context, words *wording, v Validation) (Validation, error) {
	h, in := words.hook, words.in
	if len(v.Deny)+len(v.RejectChecks) == 0 || a.claimsOnly {
		return v, nil
	}
	soft := Validation{Warn: slices.Clone(v.Warn), Claims: v.Claims, Basis: maps.Clone(v.Basis)}
	for _, text := range v.Deny {
		if v.Firm[text] || !a.tolerates(ctx, h, words.ofDenial(ctx, text), a.wasTolerated(h, in, text), &a.violations) {
			soft.Deny = append(soft.Deny, text)
			continue
		}
		soft.Warn = append(soft.Warn, text+ToleratedNote)
		if basis, stated := v.Basis[text]; stated {
			soft.Basis[text+ToleratedNote] = basis
		}
	}
	for _, r := range v.RejectChecks {
		isAbsent := a.precedent != nil && !a.precedent.hasCheck(r.ID)
		if !isAbsent && a.tolerates(ctx, h, words.ofRejection(ctx, r), a.wasTolerated(h, in, r.asWarning()), &a.rejections) {
			soft.Warn = append(soft.Warn, r.asWarning()+ToleratedNote)
		} else {
			soft.RejectChecks = append(soft.RejectChecks, r)
		}
	}
	if h.Mode != Ratchet || len(soft.Deny)+len(soft.RejectChecks) == 0 || a.search == nil {
		return soft, nil
	}
	a.expireBy(time.Now().Add(compareAgainAfter))
	if err := cmp.Or(a.search.errFor(h), a.search.readErr); err != nil {
		err = fmt.Errorf("what runs under its name could not be judged: %w", err)
		if slices.ContainsFunc(soft.RejectChecks, a.search.isRegistered) { // an error is never a removal
			return v, err
		}
		soft.Warn = append(soft.Warn, err.Error())
	}
	return soft, nil
}

// tolerates adds a violation to a list. Whatever a precedent does wrong, it ran.
func (a *admission) tolerates(ctx context.Context, h Hook, v violation, wasTolerated bool, list *[]violation) bool {
	if h.Mode == Ratchet || a.precedent != nil {
		v.KnownFrom = a.knownFrom(ctx, h, v)
	}
	if h.Mode == Ratchet && v.KnownFrom == "" && wasTolerated {
		v.KnownFrom = model.FromPrecedent
	}
	if !slices.Contains(*list, v) {
		*list = append(*list, v)
	}
	return h.Mode == Ratchet && (v.KnownFrom != "" || a.precedent != nil)
}

// wasTolerated looks in [model.Request.Tolerated]. A hook is the same whether or not it comes with a fleet's release.
func (a *admission) wasTolerated(h Hook, in *Input, warning string) bool {
	return slices.ContainsFunc(a.request.Tolerated, func(m model.Message) bool {
		said := model.Message{Message: a.secrets.hide(warning + ToleratedNote)}
		if in.Service.ID != a.decision.ID {
			said = said.InSidecar()
		}
		return path.Base(m.Hook) == path.Base(h.Name) && m.Message == said.Message
	})
}

func (a *admission) knownFrom(ctx context.Context, h Hook, v violation) model.KnownFrom {
	from := a.knownFromBaseline(ctx, h, v)
	if from == "" && a.precedent == nil && a.hasPrecedent(ctx, v) {
		return model.FromPrecedent
	}
	return from
}

// knownFromBaseline is empty unless the baseline has a violation, or has its service as unseen.
func (a *admission) knownFromBaseline(ctx context.Context, h Hook, v violation) model.KnownFrom {
	keys := v.keys()
	switch {
	case slices.ContainsFunc(keys, h.Baseline.has):
		return model.FromBaseline
	case !h.ReadsOnlyListing && h.Baseline.IsUnseen(v.Service, v.Namespace) && a.isHiddenFromCatalog(ctx, h, keys):
		return model.FromUnseen
	}
	return ""
}

// isHiddenFromCatalog reports whether hooks would not find a violation in the request as the catalog would show it.
func (a *admission) isHiddenFromCatalog(ctx context.Context, h Hook, keys []violationKey) bool {
	if a.precedent != nil && a.precedent.Listed {
		return false
	}
	if a.inCatalog == nil {
		// Both must hide the same secrets, or a header could make any message look like one that the catalog hides.
		aside := &admission{chain: a.chain, job: a.job, now: a.now, sharedSecrets: []model.Service{a.request.Service, a.edited}}
		a.inCatalog = &findings{}
		listed := asListed(a.request)
		listed.CountsViolations = false
		a.inCatalog.add(aside.judgePrecedent(ctx, listed, nil))
	}
	return a.inCatalog.errFor(h) == nil && !a.inCatalog.has(keys)
}

// findings are the violations in some precedents.
type findings struct {
	keys map[violationKey]bool
	// failures are the calls to hooks that gave no answer.
	failures []Step
}

func (f *findings) add(judged *admission) {
	if f.keys == nil {
		f.keys = map[violationKey]bool{}
	}
	for _, v := range slices.Concat(judged.violations, judged.rejections) {
		for _, key := range v.keys() {
			f.keys[key] = true
		}
	}
	f.failures = append(f.failures, judged.failures...)
}

// errFor returns why some violations of a hook may be missing, or nil.
func (f *findings) errFor(h Hook) error {
	for _, step := range f.failures {
		if step.Hook == h.Name || step.Phase == Mutate && step.Mode != DryRun {
			return step.failure()
		}
	}
	return nil
}

func (s Step) failure() error { return fmt.Errorf("%s: %w", s.Hook, s.Err) }

func (f *findings) has(keys []violationKey) bool {
	return slices.ContainsFunc(keys, func(key violationKey) bool { return f.keys[key] })
}
