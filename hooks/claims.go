package hooks

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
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

// claimText is a key or a holder as it is settled and shown. It follows from the text alone, or
// two services could claim one key under two spellings. A digest keeps apart what hiding would merge.
func claimText(text string) string {
	if shown := redact.Text(text); shown != text {
		return fmt.Sprintf("%s #%.6x", shown, sha256.Sum256([]byte(text)))
	}
	return text
}

// refuseSecrets fails for a claim that could be neither shown nor hidden. What the
// service shows elsewhere is no secret, such as a host that a check also sends as a header.
func refuseSecrets(claims []Claim, s core.Service) error {
	if len(claims) == 0 {
		return nil
	}
	secrets := s.Secrets()
	if len(secrets) == 0 {
		return nil
	}
	public := strings.ToLower(string(jsontree.Raw(s.Redacted())))
	secrets = slices.DeleteFunc(secrets, func(secret core.Secret) bool { return strings.Contains(public, strings.ToLower(string(secret))) })
	for _, c := range claims {
		for _, text := range []string{claimText(c.Key), claimText(c.Holder)} {
			if hidden := redact.Known(text, secrets); hidden != redact.Text(text) {
				return fmt.Errorf("the claim %q has a secret of the service in it, such as a header of a check; claims are shown to others", hidden)
			}
		}
	}
	return nil
}

func (a *admission) addClaims(h Hook, s *subject, claims []Claim) {
	for _, c := range claims {
		claim := model.Claim{Hook: h.Name, Key: c.Key, Holder: c.Holder, Service: s.in.Service.Name, Sidecar: s.isSidecar}
		if !h.Mode.Enforces() {
			claim.Mode = string(h.Mode)
		}
		isSame := func(other model.Claim) bool {
			return other.Hook == h.Name && other.Key == c.Key && other.Holder == c.Holder
		}
		if !slices.ContainsFunc(a.decision.Claims, isSame) { // a sidecar often has its parent's
			a.decision.Claims = append(a.decision.Claims, claim)
		}
	}
}
