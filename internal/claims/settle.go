package claims

import (
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// dryRun is the name of that mode, which package hooks defines.
const dryRun = "dryrun"

func denies(c model.Claim) bool { return c.Lost && c.Mode == "" }

// Enforced returns the claims of the hooks that enforce.
func Enforced(claims []model.Claim) []model.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c model.Claim) bool { return c.Mode != "" })
}

// AnyDenies reports whether a claim is lost to a hook that enforces.
func AnyDenies(looked []model.Claim) bool { return slices.ContainsFunc(looked, denies) }

// Settle returns a decision of the hooks with what a look at its claims has shown. A lost claim is
// a denial by its hook. One that collides, because both holders are registered, is a warning.
func Settle(d model.Decision, looked []model.Claim) model.Decision {
	d.Claims = looked
	for _, c := range looked {
		if c.HeldBy == "" {
			continue
		}
		list, label := &d.Warnings, ""
		switch {
		case c.Mode == dryRun && c.Lost:
			list, label = &d.DryRun, "would deny: "
		case c.Mode == dryRun:
			list, label = &d.DryRun, "would warn: "
		case denies(c):
			list = &d.Denials
		}
		m := model.Message{Hook: c.Hook, Message: label + describe(c)}
		if c.Sidecar {
			m = m.InSidecar()
		}
		*list = append(slices.Clip(*list), m)
	}
	if d.Verdict == model.Allow && AnyDenies(looked) {
		d.Verdict = model.Deny
	}
	return d
}

func describe(c model.Claim) string {
	if c.Lost {
		return fmt.Sprintf("%q is held by %q, so %q cannot have it; choose another, or have its holder give it up", c.Key, c.HeldBy, c.Holder)
	}
	return fmt.Sprintf("%q is held by both %q and %q; both stay, and one must give it up", c.Key, min(c.Holder, c.HeldBy), max(c.Holder, c.HeldBy))
}

// Name is a claim for people.
func Name(c model.Claim) string { return fmt.Sprintf("%q for %q", c.Key, c.Holder) }

// Beside returns what to take for a write that follows one of unknown result: its own claims, and the earlier ones for other keys.
func Beside(next, earlier []model.Claim) []model.Claim {
	all := slices.Clip(next)
	for _, claim := range earlier {
		if !slices.ContainsFunc(all, func(c model.Claim) bool { return KeyOf(c) == KeyOf(claim) }) {
			all = append(all, claim)
		}
	}
	return all
}
