package datacenter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// addRefusals takes the list of each member that has one, and the counts of the others.
func (b *builder) addRefusals() {
	members, hasListed := map[string]fleet.Listed{}, map[string]bool{}
	if b.Fleet != nil {
		for _, member := range b.Fleet.Members {
			members[member.Name()] = member
		}
	}
	for _, list := range b.Refusals {
		member, isMember := members[list.Member()]
		if !isMember && b.Fleet != nil && !b.Fleet.IsPartial { // it has been retired
			continue
		}
		if list.Unreadable != "" {
			b.Unseen = append(b.Unseen, list.Unreadable)
			continue
		}
		hasListed[list.Member()] = true
		name := fleet.Listed{Node: list.Node, Owner: list.Owner}.String()
		for _, refusal := range list.Services {
			b.addRefusal(cmp.Or(refusal.Node, list.Node), &Refusal{Refusal: refusal, Member: name, IsMemberDown: member.Down})
		}
		if b.countUnlisted(list.Omitted) {
			b.Unseen = append(b.Unseen, name+" has more refusals than it can list; `registrar status` there has all")
		}
	}

	var silent []string
	for name, member := range members {
		if !hasListed[name] && b.countUnlisted(member.Counts) {
			silent = append(silent, member.String())
		}
	}
	if len(silent) > 0 {
		slices.Sort(silent)
		b.Unseen = append(b.Unseen, fmt.Sprintf("the refusals on %s are counted and not listed", fleet.Few(silent)))
	}
}

// countUnlisted reports whether there is anything to count.
func (b *builder) countUnlisted(counts fleet.Counts) bool {
	b.unlisted.Denied += counts.Denied
	b.unlisted.Failing += counts.Failing
	b.unlisted.Outdated += counts.Outdated
	return counts.Denied+counts.Failing+counts.Outdated > 0
}

// addRefusal joins a refusal to the registered instance that it is about, if there is one.
func (b *builder) addRefusal(node string, refusal *Refusal) {
	instance := b.registered[model.NewKey(node, refusal.Namespace, refusal.ID)]
	// What has the ID of a service that is denied, held or in conflict is someone else's.
	isAnother := refusal.State == model.StateDenied || refusal.State == model.StateHeld || refusal.State == model.StateConflict
	if instance == nil || instance.Refusal != nil || isAnother {
		instance = &Instance{Node: node, ID: refusal.ID, Team: refusal.Team, Condition: Healthy}
		service := b.service(refusal.Namespace, cmp.Or(refusal.AdmittedName, refusal.Name))
		service.Instances = append(service.Instances, instance)
	}
	instance.Refusal = refusal
	if refusal.State.IsRefused() || refusal.State.IsFailing() {
		instance.worsen(Condition(refusal.State))
	} else {
		instance.worsen(Outdated)
	}
}
