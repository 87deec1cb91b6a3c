package report

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/fleet/shared"
)

// Claims are keys of a fleet. Its JSON is a contract.
type Claims struct {
	Claims []Claim `json:"claims"`
	// Errors are of keys in KV that cannot be read.
	Errors []string `json:"errors"`
}

// Claim is one holder's hold on a key. Collides is set if the key has another.
type Claim struct {
	Hook      string           `json:"hook"`
	Key       string           `json:"key"`
	Holder    string           `json:"holder"`
	Collides  bool             `json:"collides,omitempty"`
	Instances []audit.Instance `json:"instances"`
}

// ClaimsOf lists what is stored.
func ClaimsOf(entries []shared.Entry) Claims {
	all := Claims{Claims: []Claim{}, Errors: []string{}}
	for _, e := range entries {
		if e.Damage != nil {
			all.Errors = append(all.Errors, e.Damage.Error())
		}
		holders := shared.Holders(e.Uses)
		for _, holder := range holders {
			claim := Claim{Hook: e.Hook, Key: e.Key.Key, Holder: holder, Collides: len(holders) > 1}
			for _, use := range e.Uses {
				if use.Holder == holder {
					claim.Instances = append(claim.Instances, instanceOf(use))
				}
			}
			all.Claims = append(all.Claims, claim)
		}
	}
	return all
}

// ExitStatus is ExitRefused for a key with two holders.
func (c Claims) ExitStatus() int {
	switch {
	case len(c.Errors) > 0:
		return ExitFailed
	case slices.ContainsFunc(c.Claims, func(claim Claim) bool { return claim.Collides }):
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
		style, where := Plain, few(claim.Instances)
		if claim.Collides {
			style, where = Yellow, where+"; the key has another holder too"
		}
		rows, styles = append(rows, []string{claim.Hook, claim.Key, claim.Holder, where}), append(styles, style)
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
		return WriteJSON(w, Claims{Claims: c.Claims, Errors: []string{}})
	}
	p := NewPrinter(w)
	for _, claim := range c.Claims {
		p.Line(Plain, "%q was held by %q, for %s", claim.Key, claim.Holder, few(claim.Instances))
	}
	p.Line(Bold, "freed; a running member that still has such an instance enters it again within a minute")
	return p.Flush()
}

func few(instances []audit.Instance) string {
	var names []string
	for _, instance := range instances {
		names = append(names, instance.String())
	}
	return fleet.Few(names)
}

func instanceOf(use shared.Use) audit.Instance {
	node, _, _ := strings.Cut(use.Member, "/")
	return audit.Instance{Node: cmp.Or(use.Node, node), ID: use.ID, Namespace: use.Namespace}
}
