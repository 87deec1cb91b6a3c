package datacenter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// addRefusals takes the list of each member that has one, and the counts of the others.
// The members get the counts of their lists, which are newer than their registrations, so that they add up to the totals.
func (b *builder) addRefusals() {
	members, hasListed := map[string]*fleet.Listed{}, map[string]bool{}
	if b.Fleet != nil {
		b.Fleet = new(*b.Fleet)
		b.Fleet.Members = slices.Clone(b.Fleet.Members)
		for i, member := range b.Fleet.Members {
			members[member.Name()] = &b.Fleet.Members[i]
		}
	}
	var overfull []string
	for _, list := range b.Refusals {
		member := cmp.Or(members[list.Member()], &fleet.Listed{Node: list.Node, Owner: list.Owner})
		isRetired := members[list.Member()] == nil && b.Fleet != nil && !b.Fleet.IsPartial
		switch {
		case isRetired, hasListed[list.Member()]:
		case list.Unreadable != "":
			b.Unseen = append(b.Unseen, list.Unreadable)
		case list.IsStored && !member.PublishesRefusals():
		default:
			hasListed[list.Member()] = true
			b.addList(list, member)
			if list.Omitted != (fleet.Counts{}) {
				overfull = append(overfull, member.String())
			}
		}
	}
	b.noteUnseen("%s has more refusals than it can list; `registrar status` there has all", overfull)

	var tooOld, barred, silent []string
	for name, member := range members {
		switch {
		case hasListed[name]:
			continue
		case member.IsTooOld:
			tooOld = append(tooOld, member.String())
		case member.MayNotPublish:
			barred = append(barred, member.String())
		case member.Denied+member.Failing+member.Outdated > 0:
			silent = append(silent, member.String())
		}
		b.countUnlisted(member.Counts)
	}
	const unlisted = "the refusals on %s are counted and not listed"
	b.noteUnseen(unlisted+": that version of registrar does not publish them", tooOld)
	b.noteUnseen(unlisted+": the token there may not publish them", barred)
	b.noteUnseen(unlisted, silent)
}

func (b *builder) addList(list fleet.Refusals, member *fleet.Listed) {
	counts := list.Omitted
	b.countUnlisted(counts)
	for _, refusal := range list.Services {
		counts.Add(refusal)
		b.addRefusal(cmp.Or(refusal.Node, list.Node), &Refusal{Refusal: refusal, Member: member.String(), IsMemberDown: member.Down})
	}
	counts.Services = max(counts.Services, member.Services)
	member.Counts = counts
}

// noteUnseen says a sentence of some members, if there are any.
func (b *builder) noteUnseen(format string, members []string) {
	if len(members) > 0 {
		slices.Sort(members)
		b.Unseen = append(b.Unseen, fmt.Sprintf(format, fleet.Few(members)))
	}
}

func (b *builder) countUnlisted(counts fleet.Counts) {
	b.unlisted.Denied += counts.Denied
	b.unlisted.Failing += counts.Failing
	b.unlisted.Outdated += counts.Outdated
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
	instance.worsen(refusal.Condition())
}
