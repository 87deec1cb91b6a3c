package report

import (
	"io"
	"slices"

	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// Claims is the output of the command with that name.
type Claims struct{ claims.Listing }

// ExitStatus is ExitRefused for a key with two holders.
func (c Claims) ExitStatus() int {
	switch {
	case len(c.Errors) > 0:
		return ExitFailed
	case slices.ContainsFunc(c.Claims, func(claim claims.Listed) bool { return claim.Collides }):
		return ExitRefused
	}
	return ExitOK
}

func (c Claims) Write(w io.Writer, format string) error {
	if format == "json" {
		return WriteJSON(w, c)
	}
	p := NewPrinter(w)
	rows, styles := [][]string{{"HOOK", "KEY", "HOLDER", "INSTANCES"}}, []Style{Bold}
	for _, claim := range c.Claims {
		style, where := Plain, fleet.Few(claim.Names())
		if claim.Remark() != "" {
			style, where = Yellow, where+"; "+claim.Remark()
		}
		rows, styles = append(rows, []string{claim.Hook, claim.Key.Key, claim.HolderInWords(), where}), append(styles, style)
	}
	p.table(rows, styles)
	for _, err := range c.Errors {
		p.Line(Red, "error: %s", err)
	}
	p.Line(Bold, "%s", Count(len(c.Claims), "claim"))
	return p.Flush()
}

// WriteFreed tells that the claims have been freed.
func (c Claims) WriteFreed(w io.Writer, format string) error {
	if format == "json" {
		return WriteJSON(w, claims.Listing{Claims: c.Claims, Errors: []string{}})
	}
	p := NewPrinter(w)
	for _, claim := range c.Claims {
		p.Line(Plain, "%q was held by %q, for %s", claim.Key.Key, claim.Holder, fleet.Few(claim.Names()))
	}
	p.Line(Bold, "freed, but for any instance that is still registered")
	return p.Flush()
}
