package baseline

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
)

// Subject is a service that runs or is declared, with its sidecar.
type Subject struct {
	// Listing is nil if the catalog lacks the service, and Submission is nil if it is not known. One of them is set.
	Listing, Submission *model.Precedent
}

// Request returns the submission with any labels that probes have given it, or else the listing.
func (s Subject) Request() model.Request {
	p := cmp.Or(s.Submission, s.Listing)
	req := p.Request
	if len(p.Labelled) > 0 {
		req.Service = req.Service.WithLabelsOf(p.Labelled[0])
	}
	return req
}

// Survey is what the hooks of one configuration find in some subjects.
type Survey struct {
	// hooks are those that the baseline applies to. A member's own baseline does not apply to its release.
	hooks map[string]hooks.Hook
	names map[Name]presence
	// found has each violation, and why the baseline that the hooks were loaded with tolerates it.
	found map[Entry]model.KnownFrom
	// shown has what listings show, those of known submissions too.
	shown map[Entry]bool
	// waived is where an exemption hides something, which may be a violation.
	waived map[rule]bool
	// refused are the denials of hooks in ratchet that no baseline softens.
	refused map[Entry]bool
}

// rule is one hook, as it applies to one name.
type rule struct {
	Name
	hook string
}

// presence says how a name was met.
type presence struct {
	isListed bool
	// hasUnseen is set if the submission of an instance is not known.
	hasUnseen bool
}

// Take judges every subject. It fails if any hook does, since the survey would then lack violations.
func Take(ctx context.Context, chain *hooks.Chain, subjects []Subject) (*Survey, error) {
	s := &Survey{
		hooks: map[string]hooks.Hook{}, names: map[Name]presence{}, found: map[Entry]model.KnownFrom{},
		shown: map[Entry]bool{}, waived: map[rule]bool{}, refused: map[Entry]bool{},
	}
	for _, h := range chain.Hooks() {
		if !strings.HasPrefix(h.Name, releasePrefix) {
			s.hooks[h.Name] = h
		}
	}
	var mu sync.Mutex
	err := Each(ctx, subjects, func(ctx context.Context, subject Subject) error {
		listing, err := judge(ctx, chain, subject.Listing)
		if err != nil {
			return err
		}
		submission, err := judge(ctx, chain, subject.Submission)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		s.enter(listing, submission)
		return nil
	})
	return s, err
}

// Each does work for every item, on all processors. It stops at the first error.
func Each[T any](ctx context.Context, items []T, work func(context.Context, T) error) error {
	var taken atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range runtime.GOMAXPROCS(0) {
		group.Go(func() error {
			for n := taken.Add(1); n <= int64(len(items)) && ctx.Err() == nil; n = taken.Add(1) {
				if err := work(ctx, items[n-1]); err != nil {
					return err
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

// judge returns nil for nil.
func judge(ctx context.Context, chain *hooks.Chain, p *model.Precedent) (*model.Decision, error) {
	if p == nil {
		return nil, nil
	}
	asked := *p
	asked.ListsWaived = true
	d, err := chain.JudgePrecedent(ctx, asked)
	if err != nil {
		return nil, fmt.Errorf("service %q on %s: %w", p.Service.ScopedID(), p.Environment.Node.Name, err)
	}
	return &d, nil
}

// enter takes the decisions on a subject. Its listing counts only if its submission is nil.
func (s *Survey) enter(listing, submission *model.Decision) {
	if listing != nil {
		for _, v := range listing.Violations {
			s.shown[entryOf(v)] = true
		}
	}
	d := cmp.Or(submission, listing)
	meet := func(name Name) {
		was := s.names[name]
		s.names[name] = presence{isListed: was.isListed || listing != nil, hasUnseen: was.hasUnseen || submission == nil}
	}
	nameOf := func(isSidecar bool) Name {
		if sidecar := d.Service.Sidecar(); isSidecar && sidecar != nil {
			return NewName(sidecar.Name, d.Service.Namespace)
		}
		return NewName(d.Service.Name, d.Service.Namespace)
	}
	meet(nameOf(false))
	meet(nameOf(true))

	for _, v := range d.Violations {
		if _, isOwn := s.hooks[v.Hook]; isOwn {
			e := entryOf(v)
			meet(e.Name)
			s.found[e] = cmp.Or(s.found[e], v.KnownFrom)
		}
	}
	for _, w := range d.Waived {
		s.waived[rule{nameOf(w.Sidecar), w.Hook}] = true
	}
	for _, m := range d.Denials {
		if s.hooks[m.Hook].Mode == hooks.Ratchet {
			s.refused[Entry{Name: nameOf(m.Sidecar), Hook: m.Hook, Message: m.Message}] = true
		}
	}
}
