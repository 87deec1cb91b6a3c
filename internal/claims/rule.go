package claims

import (
	"cmp"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// keyUses are the uses of one key, as one instance sees them.
type keyUses struct {
	// own are of its registered version, or of the one that has left. others are everybody else's.
	own, others []Use
}

// allows reports whether a claim needs nobody's leave: its holder has the key, or its service has,
// and only the name of the holder changes. That takes the same instance, unless the name was only presumed.
// A part of a key is no leave to take more of it.
func (u keyUses) allows(claim model.Claim) bool {
	isWideEnough := func(use Use) bool { return use.Share().isAsWideAs(ShareOf(claim)) }
	return slices.ContainsFunc(u.own, func(use Use) bool {
		return (use.Holder == claim.Holder || use.Service == claim.Service) && isWideEnough(use)
	}) || slices.ContainsFunc(u.others, func(use Use) bool {
		return !use.Tentative && (use.Holder == claim.Holder || use.Presumed && use.Service == claim.Service) && isWideEnough(use)
	})
}

// implying returns the claim of the whole key that implies a claim, if one does.
func implying(claim model.Claim) (_ model.Claim, isImplied bool) {
	return model.Claim{Hook: claim.Hook, Key: claim.ImpliedBy, Holder: claim.Holder, Service: claim.Service}, claim.ImpliedBy != ""
}

// keysOfDenials returns the keys on which it depends that claims are denied.
func keysOfDenials(decided []model.Claim) []Key {
	var deciding []model.Claim
	for _, claim := range decided {
		if !denies(claim) {
			continue
		}
		deciding = append(deciding, claim)
		if source, isImplied := implying(claim); isImplied {
			deciding = append(deciding, source)
		}
	}
	return keysOf(deciding)
}

// decide is the one rule for who may take a key. It returns the claims of an instance's next version
// with their HeldBy, Lost and FreeAt. The version that it replaces is never its rival.
func decide(claims []model.Claim, usesOf func(Key) keyUses) []model.Claim {
	decided := slices.Clone(claims)
	for i, claim := range claims {
		uses := usesOf(KeyOf(claim))
		rivals := slices.Clone(uses.others)
		// A service and its sidecar may want one key in two names. The earlier wins, unless the later has it.
		for j, sibling := range claims {
			if KeyOf(sibling) == KeyOf(claim) && (j < i || j > i && uses.allows(sibling)) {
				rivals = append(rivals, Use{Holder: sibling.Holder, Partial: sibling.Partial})
			}
		}
		source, isImplied := implying(claim)
		isAllowed := uses.allows(claim) || isImplied && usesOf(KeyOf(source)).allows(source)
		rivals = slices.DeleteFunc(rivals, func(use Use) bool {
			return !use.Share().Excludes(ShareOf(claim)) || isAllowed && (use.HasLeft() || use.Tentative) // only what is registered collides
		})
		claim.HeldBy, claim.Lost, claim.FreeAt = "", false, time.Time{}
		if len(rivals) > 0 {
			last := slices.MinFunc(rivals, compareLongestFirst)
			claim.HeldBy, claim.Lost, claim.FreeAt = last.Holder, !isAllowed, last.Until
		}
		decided[i] = claim
	}
	return decided
}

func denies(c model.Claim) bool { return c.Lost && isEnforced(c) }

func isEnforced(c model.Claim) bool { return c.Mode == "" }

// AnyDenies reports whether a claim is lost to a hook that enforces.
func AnyDenies(decided []model.Claim) bool { return slices.ContainsFunc(decided, denies) }

// Enforced returns the claims of the hooks that enforce.
func Enforced(claims []model.Claim) []model.Claim {
	return slices.DeleteFunc(slices.Clone(claims), func(c model.Claim) bool { return !isEnforced(c) })
}

// WithHoldersOf returns the claims of a registered version under the names that a newer judgement of it gives
// their holders.
func WithHoldersOf(newer, registered []model.Claim) (held []model.Claim) {
	type holder struct{ hook, name string }
	renamed := map[holder]string{}
	for _, claim := range registered {
		isForKey := func(c model.Claim) bool { return KeyOf(c) == KeyOf(claim) }
		if i := slices.IndexFunc(newer, isForKey); i >= 0 && !contains(newer, claim) {
			renamed[holder{claim.Hook, claim.Holder}] = newer[i].Holder
		}
	}
	for _, claim := range registered {
		if !contains(newer, claim) {
			claim.Holder = cmp.Or(renamed[holder{claim.Hook, claim.Holder}], claim.Holder)
		}
		held = Union(held, []model.Claim{claim})
	}
	return held
}

// Union returns the claims of both lists, each share of a key once.
func Union(first, second []model.Claim) []model.Claim {
	return append(slices.Clip(first), without(second, first)...)
}

// Presumed returns claims whose holders are no more than that.
func Presumed(claims []model.Claim) []model.Claim {
	claims = slices.Clone(claims)
	for i := range claims {
		claims[i].Presumed = true
	}
	return claims
}
