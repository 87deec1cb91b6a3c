package hooks

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
)

// Claim asks for a key in a holder's name. A chain only lists claims; an engine or the gateway settles them.
type Claim struct {
	Key    string
	Holder string
}

// ClaimsOf implements [model.Claimer].
func (c *Chain) ClaimsOf(ctx context.Context, registered core.Request) ([]model.Claim, error) {
	if !slices.ContainsFunc(c.hooks, Hook.mayClaim) {
		return nil, nil
	}
	registered.Registered = nil
	d := (&admission{chain: c, validateOnly: true, claimsOnly: true}).run(ctx, registered).decision
	if d.Verdict == core.Error {
		return nil, errors.New(core.Decision{Errors: d.Errors}.Reason())
	}
	return d.Claims, nil
}

func (h Hook) mayClaim() bool { return h.Validator != nil && !h.NeverClaims }

// checkClaims holds one answer's claims to the limits, which are for all hooks and both subjects together.
func (a *admission) checkClaims(claims []Claim) error {
	limits := a.chain.limits.WithDefaults()
	if n := len(a.decision.Claims) + len(claims); n > limits.Claims {
		return fmt.Errorf("the service makes %d claims; the limit (limits.claims) is %d", n, limits.Claims)
	}
	for _, c := range claims {
		switch size := max(len(c.Key), len(c.Holder)); {
		case size > limits.ClaimBytes:
			return fmt.Errorf("the key or the holder of a claim is %d bytes; the limit (limits.claim_size) is %d", size, limits.ClaimBytes)
		case c.Key == "" || c.Holder == "":
			return fmt.Errorf("a claim needs a key and a holder, not %q and %q", c.Key, c.Holder)
		}
	}
	return nil
}

func (a *admission) addClaims(h Hook, s *subject, claims []Claim) {
	for _, c := range claims {
		claim := model.Claim{Hook: h.Name, Key: c.Key, Holder: c.Holder}
		if !h.Mode.Enforces() {
			claim.Mode = string(h.Mode)
		}
		if slices.Contains(a.decision.Claims, claim) { // its parent makes it too
			continue
		}
		claim.Sidecar = s.isSidecar
		if !slices.Contains(a.decision.Claims, claim) {
			a.decision.Claims = append(a.decision.Claims, claim)
		}
	}
}
