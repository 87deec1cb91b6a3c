package hooks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Claim asks for a key in a holder's name. A chain only lists claims; an engine or the gateway settles them.
type Claim struct {
	Key    string
	Holder string
	// Partial and ImpliedBy are as in [model.Claim].
	Partial   string
	ImpliedBy string
}

// impliedPerClaim is how many times [Limits.Claims] a service may have in implied claims, which are counted apart.
const impliedPerClaim = 4

// ClaimsOf implements [model.Claimer].
func (c *Chain) ClaimsOf(ctx context.Context, registered model.Request) ([]model.Claim, error) {
	if !slices.ContainsFunc(c.hooks, Hook.mayClaim) {
		return nil, nil
	}
	_, held, err := c.Review(ctx, registered)
	return held, err
}

// Review is [Chain.ClaimsOf], and also returns the registered service as the hooks would edit it today.
// With an error, that has the edits that could be made.
func (c *Chain) Review(ctx context.Context, registered model.Request) (model.Service, []model.Claim, error) {
	mayClaim := slices.ContainsFunc(c.hooks, Hook.mayClaim)
	if !mayClaim && !slices.ContainsFunc(c.hooks, func(h Hook) bool { return h.Mutator != nil }) {
		return registered.Service, nil, nil
	}
	edited := (&admission{chain: c, claimsOnly: true}).run(ctx, registered).decision
	if !mayClaim {
		return edited.Service, nil, nil
	}
	asItStands := edited
	if edited.Verdict == model.Error || len(edited.Changes) > 0 {
		asItStands = (&admission{chain: c, claimsOnly: true, validateOnly: true}).run(ctx, registered).decision
	}
	if asItStands.Verdict == model.Error {
		return edited.Service, nil, errors.New(model.Decision{Errors: asItStands.Errors}.Reason())
	}
	// Traffic goes by the keys that it has. Edits that are made twice may give others.
	held := claims.WithHoldersOf(edited.Claims, asItStands.Claims)
	if registered.Unjudged { // its caller, whom nobody knows, may be of another team
		held = claims.Presumed(claims.Union(held, edited.Claims))
	}
	if len(c.ProbesOf(registered)) > 0 { // nothing tells which of its labels a result has given it
		for i := range held {
			held[i].FollowsProbe = true
		}
	}
	return edited.Service, held, nil
}

func (h Hook) mayClaim() bool { return h.Validator != nil && !h.NeverClaims }

// ClaimsDigest identifies the hooks that may make claims. While it stays the same, a registered service keeps its keys.
func (c *Chain) ClaimsDigest() string {
	sum := sha256.New()
	for _, h := range c.hooks {
		if !h.mayClaim() {
			continue
		}
		_, _ = fmt.Fprintf(sum, "%q %q %t\n", h.Name, cmp.Or(h.Digest, c.id), h.Mode.Enforces())
		for _, e := range c.exemptions {
			if e.Hook == h.Name {
				_, _ = fmt.Fprintf(sum, "%q %q %d\n", e.Services, e.Messages, e.Expires.Unix())
			}
		}
	}
	return fmt.Sprintf("%.8x", sum.Sum(nil))
}

// limitClaims fails for claims past the limits. Under a hook that does not enforce, they are left out with a warning.
func (a *admission) limitClaims(h Hook, v Validation) (Validation, error) {
	err := a.checkClaims(h, v.Claims)
	if err != nil && !h.Mode.Enforces() {
		v.Claims, v.Warn = nil, append(slices.Clip(v.Warn), "its claims are left out: "+err.Error())
		return v, nil
	}
	return v, err
}

// checkClaims counts the claims of a service and its sidecar together, and those of the hooks that
// enforce apart from the rest. What is registered already has its keys, however many.
func (a *admission) checkClaims(h Hook, claims []Claim) error {
	limits, keys := a.chain.limits.WithDefaults(), map[string]bool{}
	direct, implied := map[model.Claim]bool{}, map[model.Claim]bool{}
	count := func(hook string, c Claim) {
		kind := direct
		if c.ImpliedBy != "" {
			kind = implied
		}
		kind[model.Claim{Hook: hook, Key: c.Key, Holder: c.Holder, Partial: c.Partial}] = true
	}
	for _, c := range claims {
		keys[c.Key] = true
		count(h.Name, c)
	}
	for _, c := range a.decision.Claims {
		if (c.Mode == "") == h.Mode.Enforces() {
			count(c.Hook, Claim{c.Key, c.Holder, c.Partial, c.ImpliedBy})
		}
	}
	switch {
	case a.claimsOnly:
	case len(direct) > limits.Claims:
		return fmt.Errorf("the service makes %d claims; the limit (limits.claims) is %d", len(direct), limits.Claims)
	case len(implied) > impliedPerClaim*limits.Claims:
		return fmt.Errorf("the service makes %d implied claims; the limit (%d times limits.claims) is %d",
			len(implied), impliedPerClaim, impliedPerClaim*limits.Claims)
	}
	for _, c := range claims {
		switch size := max(len(c.Key), len(c.Holder), len(c.Partial)); {
		case size > limits.ClaimBytes:
			return fmt.Errorf("the key or the holder of a claim is %d bytes; the limit (limits.claim_size) is %d", size, limits.ClaimBytes)
		case c.Key == "" || c.Holder == "":
			return fmt.Errorf("a claim needs a key and a holder, not %q and %q", c.Key, c.Holder)
		case c.ImpliedBy != "" && !keys[c.ImpliedBy]:
			return fmt.Errorf("the claim of %q is implied by %q, which the hook does not claim", c.Key, c.ImpliedBy)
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

// refuseSecrets fails for a claim that could be neither shown nor hidden. One that the hook also makes
// without seeing the secrets has their text by chance, as when a team's name is an argument of a check.
func (a *admission) refuseSecrets(ctx context.Context, h Hook, in *Input, claims []Claim) error {
	err := findSecret(claims, in.Service)
	if err == nil {
		return nil
	}
	blind, step := call(ctx, a, h, in.with(in.Service.Redacted()), h.Validator.Validate)
	if step.Err != nil {
		return err
	}
	return findSecret(slices.DeleteFunc(slices.Clone(claims), func(c Claim) bool { return slices.Contains(blind.Claims, c) }), in.Service)
}

// findSecret fails for a claim with the text of a secret. What the
// service shows elsewhere is no secret, such as a host that a check also sends as a header.
func findSecret(claims []Claim, s model.Service) error {
	if len(claims) == 0 {
		return nil
	}
	secrets := s.Secrets()
	if len(secrets) == 0 {
		return nil
	}
	public := strings.ToLower(string(jsontree.Raw(s.Redacted())))
	secrets = slices.DeleteFunc(secrets, func(secret model.Secret) bool { return strings.Contains(public, strings.ToLower(string(secret))) })
	for _, c := range claims {
		for _, text := range []string{claimText(c.Key), claimText(c.Holder), c.Partial} {
			if hidden := redact.Known(text, secrets); hidden != redact.Text(text) {
				return fmt.Errorf("the claim %q has a secret of the service in it, such as a header of a check; claims are shown to others", hidden)
			}
		}
	}
	return nil
}

func (a *admission) addClaims(h Hook, s *subject, claims []Claim) {
	for _, c := range claims {
		claim := model.Claim{
			Hook: h.Name, Key: c.Key, Holder: c.Holder, Partial: c.Partial, ImpliedBy: c.ImpliedBy,
			Service: s.in.Service.Name, Sidecar: s.isSidecar,
		}
		if !h.Mode.Enforces() {
			claim.Mode = string(h.Mode)
		}
		isSame := func(other model.Claim) bool {
			return other.Hook == h.Name && other.Key == c.Key && other.Holder == c.Holder && other.Partial == c.Partial
		}
		if !slices.ContainsFunc(a.decision.Claims, isSame) { // a sidecar often has its parent's
			a.decision.Claims = append(a.decision.Claims, claim)
		}
	}
}
