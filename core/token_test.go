package core_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
)

// acl refuses revoked tokens, and counts the refusals.
type acl struct {
	*providertest.Fake
	mu       sync.Mutex
	revoked  model.Secret
	refusals int
	// readOnly keeps registrar's own token from removing anything.
	readOnly bool
}

func (a *acl) revoke(t model.Secret) { a.mu.Lock(); defer a.mu.Unlock(); a.revoked = t }
func (a *acl) refused() int          { a.mu.Lock(); defer a.mu.Unlock(); return a.refusals }
func (a *acl) check(t model.Secret) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t != "" && t == a.revoked {
		a.refusals++
		return model.ErrRefused
	}
	return nil
}

func (a *acl) Get(ctx context.Context, ref model.Ref) (model.Listing, error) {
	if err := a.check(ref.Token); err != nil {
		return model.Listing{}, err
	}
	return a.Fake.Get(ctx, ref)
}

func (a *acl) Register(ctx context.Context, s model.Service) error {
	if err := a.check(s.Token); err != nil {
		return err
	}
	return a.Fake.Register(ctx, s)
}

func (a *acl) Deregister(ctx context.Context, ref model.Ref) error {
	if err := a.check(ref.Token); err != nil {
		return err
	}
	if a.readOnly && ref.Token == "" {
		return model.ErrRefused
	}
	return a.Fake.Deregister(ctx, ref)
}

func withACL(r *rig, readOnly bool) *acl {
	a := &acl{Fake: r.agent, readOnly: readOnly}
	r.opts.Providers = map[string]model.Provider{core.DefaultProvider: a}
	r.restart()
	return a
}

func withToken(s model.Service, t model.Secret) model.Service {
	s.Token = t
	return s
}

func TestATokenThatNeverWorkedDoesNotBlockARemoval(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		withACL(r, false).revoke("typo")
		r.given(service("web"))
		r.given(withToken(service("web"), "typo"))
		r.declare()
		r.pass(time.Hour)
		r.wantIDs("")
	})
}

func TestARevokedTokenDoesNotBlockARemoval(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		a := withACL(r, false)
		r.given(withToken(service("web").WithSidecar(&model.Service{}), "one"))
		a.revoke("one")
		r.declare()
		r.pass(time.Minute)
		r.wantIDs("")
	})
}

func TestADroppedSidecarIsRemovedWithItsParentsNewToken(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		a := withACL(r, false)
		r.given(withToken(service("web").WithSidecar(&model.Service{}), "one"))
		a.revoke("one")
		r.given(withToken(service("web"), "two"))
		r.pass(time.Hour)
		r.wantState("web", model.StateSynced, "")
		r.wantIDs("web")
	})
}

func TestASidecarDroppedWhileStoppedIsRemovedWithItsParentsToken(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		withACL(r, true)
		r.given(withToken(service("web").WithSidecar(&model.Service{}), "one"))
		r.restart()
		r.given(withToken(service("web"), "one"))
		r.pass(time.Hour)
		r.wantIDs("web")
	})
}

func TestTheTokenOfARemovedServiceIsForgotten(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		a := withACL(r, false)
		r.given(withToken(service("web"), "one"))
		r.declare()
		r.pass(2100 * time.Millisecond)
		r.wantIDs("")
		a.revoke("one")
		r.pass(time.Hour)
		if n := a.refused(); n > 0 {
			r.Fatalf("%d refused reads for a service that we removed", n)
		}
	})
}
