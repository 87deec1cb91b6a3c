package fleet

import (
	"context"
	"slices"
	"strconv"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/claims"
)

// countClaims finds the keys that an instance keeps when the release comes into force.
func (dc Datacenter) countClaims(ctx context.Context, l *listed) {
	registered := l.Request
	registered.Unjudged = !l.Edited && !l.isCovered
	holds, err := dc.Release.ClaimsOf(ctx, registered)
	if err != nil && !l.has(Unforeseen) {
		l.find(Unforeseen, "", "its claims are not known: "+err.Error())
	}
	if l.isCovered { // its member knows the holders better
		holds = claims.WithHoldersOf(l.wants, holds)
	}
	l.holds = holds
}

// settleClaims enters what is registered in a table, and then lets a copy of each instance, with another ID on
// another node, ask for its keys. With an error, the uses in KV are left out.
func (dc Datacenter) settleClaims(ctx context.Context, all []listed) error {
	if !slices.ContainsFunc(all, func(l listed) bool { return len(l.wants) > 0 }) {
		return nil
	}
	table, err := claims.Load(ctx, lastingUses{dc.Claims, dc}, "")
	writer := claims.Join(table, nil)
	for _, l := range all {
		key := keyOf(l.instance())
		if len(l.holds) > 0 && (l.isCovered || dc.HasCoordinator || dc.Nodes[NodeKey(key.Node)]) {
			writer.Hold(key, l.holds)
		}
	}
	for i := range all {
		l := &all[i]
		if len(l.wants) == 0 {
			continue
		}
		moved := model.Key{Node: "another node", ID: strconv.Itoa(i)}
		decided, _ := writer.Look(moved, l.wants) // nothing is being counted
		d := claims.Settle(model.Decision{}, decided)
		for kind, messages := range map[audit.Kind][]model.Message{
			audit.Denied: d.Denials, audit.Warning: d.Warnings, audit.DryRun: d.DryRun,
		} {
			for _, m := range messages {
				l.find(kind, m.Hook, m.Message)
			}
		}
		if len(d.Denials) == 0 && writer.AnyIsNew(l.wants) { // of two that want one free key, the second loses
			writer.Hold(moved, slices.DeleteFunc(decided, func(c model.Claim) bool { return c.Lost }))
		}
	}
	return err
}

// lastingUses shows the stored uses that a release does not count anew: those in their grace, and those of other hooks.
type lastingUses struct {
	claims.Storage
	dc Datacenter
}

func (s lastingUses) List(ctx context.Context) ([]claims.Entry, error) {
	entries, err := s.Storage.List(ctx)
	for i, e := range entries {
		if s.dc.hasHook(e.Hook) {
			entries[i].Uses = slices.DeleteFunc(e.Uses, func(u claims.Use) bool { return !u.HasLeft() })
		}
	}
	return entries, err
}
