package hooks

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// search goes through the precedents of a request only as far as it must.
type search struct {
	findings
	// next is the first finder that has not been asked, and pending what the others have found and is not judged yet.
	next    int
	pending []model.Precedent
	// readErr is set if a finder has failed.
	readErr error
	// instances has the number of checks of each precedent so far. The first to tell of an instance knows it best.
	instances map[model.Key]int
	shapes    map[string]bool
	// submittedChecks is the most checks that a precedent has had that is more than a listing, or -1.
	submittedChecks int
	// ownChecks are those of the instance that the request would replace.
	ownChecks []string
}

// found keeps the finders' answers, so that an admission that starts again after an overrun makes the same calls.
type found struct {
	mu      sync.Mutex
	answers []finderAnswer
}

type finderAnswer struct {
	precedents []model.Precedent
	err        error
}

func (a *admission) hasPrecedent(ctx context.Context, v violation) bool {
	if a.search == nil {
		a.search = &search{instances: map[model.Key]int{}, shapes: map[string]bool{}, submittedChecks: -1}
		if registered := a.request.Registered; registered != nil {
			a.search.take(a.request, []model.Precedent{{Request: *registered, Edited: true}})
		}
	}
	s, keys := a.search, v.keys()
	for !s.has(keys) {
		switch {
		case len(s.pending) > 0:
			p := s.pending[0]
			s.pending = s.pending[1:]
			s.add(a.judgePrecedent(ctx, p, a.lenderFor(p)))
		case s.next < len(a.request.Precedents):
			answer := a.find(ctx, s.next)
			s.next, s.readErr = s.next+1, cmp.Or(s.readErr, answer.err)
			s.take(a.request, answer.precedents)
		default:
			return false
		}
	}
	return true
}

func (a *admission) find(ctx context.Context, i int) finderAnswer {
	a.found.mu.Lock()
	defer a.found.mu.Unlock()
	if i == len(a.found.answers) {
		var names []string
		for _, in := range slices.Concat(a.edited.Instances(), a.request.Service.WithDefaults().Instances()) {
			if !slices.Contains(names, in.Service.Name) {
				names = append(names, in.Service.Name)
			}
		}
		precedents, err := a.request.Precedents[i](ctx, a.edited.Namespace, names)
		a.found.answers = append(a.found.answers, finderAnswer{precedents, err})
	}
	return a.found.answers[i]
}

// take queues the precedents that may tell something new, those of the request's own instance first.
func (s *search) take(req model.Request, precedents []model.Precedent) {
	own := instanceOf(req)
	var first, rest []model.Precedent
	for _, p := range precedents {
		instance, checks := instanceOf(p.Request), checkIDs(p)
		hasResults := len(req.Probes) > 0
		if !hasResults { // what a probe has once given a service, it may not submit
			p.Labelled = nil
		}
		// Nomad and Vault send a service before its checks, so a version with fewer may be only half there.
		// A listing also has the labels from probes, which a submission may lack.
		if known, isKnown := s.instances[instance]; p.Listed && isKnown && known >= len(checks) && !hasResults {
			continue
		}
		s.instances[instance] = max(s.instances[instance], len(checks))
		if !p.Listed {
			s.submittedChecks = max(s.submittedChecks, len(checks))
		}
		if instance == own {
			first, s.ownChecks = append(first, p), append(s.ownChecks, checks...)
		} else if len(s.shapes) >= admit.MaxShapes {
			continue
		} else if shape := admit.Shape(p); !s.shapes[shape] {
			rest, s.shapes[shape] = append(rest, p), true
		}
	}
	s.pending = slices.Concat(s.pending, first, rest)
}

func instanceOf(req model.Request) model.Key {
	return model.NewKey(req.Environment.Node.Name, req.Service.Namespace, cmp.Or(req.Service.ID, req.Service.Name))
}

func (s *search) isRegistered(r Rejection) bool {
	return slices.ContainsFunc(s.ownChecks, func(id string) bool { return strings.EqualFold(id, r.ID) })
}

// lenderFor returns the admission whose caller and checks stand in for those that a listing hides, or nil. What has
// passed a registrar borrows nothing if a whole submission of its name is known, or else it could take on any such violation.
func (a *admission) lenderFor(p model.Precedent) *admission {
	if !p.Listed || p.Edited && a.search.submittedChecks >= len(checkIDs(p)) && instanceOf(p.Request) != instanceOf(a.request) {
		return nil
	}
	return a
}
