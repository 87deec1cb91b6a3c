package claims

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// dryRun is the name of that mode, which package hooks defines.
const dryRun = "dryrun"

// Settle adds to a decision of the hooks what [Writer.Look] has said of its claims. A lost claim is
// a denial by its hook. One that collides, because both holders are registered, is a warning.
func Settle(d model.Decision, decided []model.Claim) model.Decision {
	d.Claims = decided
	for _, c := range decided {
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
	if d.Verdict == model.Allow && AnyDenies(decided) {
		d.Verdict = model.Deny
	}
	return d
}

func describe(c model.Claim) string {
	if !c.Lost {
		first, second := min(c.Holder, c.HeldBy), max(c.Holder, c.HeldBy)
		return fmt.Sprintf("%q is held by both %q and %q; both stay, and one must give it up", c.Key, first, second)
	}
	remedy := "choose another, or have its holder give it up"
	if !c.FreeAt.IsZero() {
		remedy = fmt.Sprintf("its last instance has left, and it is free at %s unless one returns, "+
			"or at once with `registrar claims release`", c.FreeAt.UTC().Format(time.RFC3339))
	}
	wanted := "it"
	if c.Partial != "" {
		wanted = "a part of it"
	}
	return fmt.Sprintf("%q is held by %q, so %q cannot have %s; %s", c.Key, c.HeldBy, c.Holder, wanted, remedy)
}

// heldBy finds the holders that [describe] names, also in a text that has been cut short.
var (
	quoted = regexp.MustCompile(`"(\\.|[^"\\])*"?`)
	heldBy = regexp.MustCompile(`" is held by (both ` + quoted.String() + `( and ` + quoted.String() + `)?|` + quoted.String() + `)`)
)

// HideHolders takes the holders of keys out of a denial's text, but for those that may be shown.
func HideHolders(text string, isShown func(holder string) bool) string {
	return heldBy.ReplaceAllStringFunc(text, func(clause string) string {
		return `"` + quoted.ReplaceAllStringFunc(clause[1:], func(name string) string {
			if holder, err := strconv.Unquote(name); err == nil && isShown(holder) {
				return name
			}
			return "another holder"
		})
	})
}

// Name is a claim for people.
func Name(c model.Claim) string { return fmt.Sprintf("%q for %q", c.Key, c.Holder) + inPart(c.Partial) }

func inPart(ways string) string {
	if ways == "" {
		return ""
	}
	return " (in part, by " + strings.ReplaceAll(ways, " ", " and ") + ")"
}
