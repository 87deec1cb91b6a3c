package why

import (
	"context"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// rosterLifePerMember makes a large fleet's members, whose listing is far larger than their refusals, cost the
// servers no more than a small one's: that of 10,000 is read once in 30 s.
const rosterLifePerMember = 3 * time.Millisecond

// FleetReader lists what the members of a fleet have published. It is not safe for concurrent use.
type FleetReader struct {
	Fleet  fleet.Fleet
	roster roster
}

// roster is who the members were at one time.
type roster struct {
	members map[string]fleet.Listed
	// seesAll is false if there may be more.
	seesAll bool
	// retired had a list then, and were no members. A list that came later may be a new member's.
	retired map[string]bool
	until   time.Time
}

func readRoster(ctx context.Context, f fleet.Fleet, published []fleet.Refusals) roster {
	r := roster{members: map[string]fleet.Listed{}, retired: map[string]bool{}}
	members, err := f.Members(ctx)
	if err == nil {
		r.seesAll, _ = f.KV.Permits(ctx, consulapi.Right{Resource: "node", Access: "read"}) // false with an error
	}
	for _, member := range members {
		r.members[member.Name()] = member
	}
	for _, list := range published {
		_, isMember := r.members[list.Member()]
		r.retired[list.Member()] = !isMember && r.seesAll
	}
	r.until = time.Now().Add(time.Duration(len(members)) * rosterLifePerMember)
	return r
}

// Read returns no lists if there is no such fleet.
func (r *FleetReader) Read(ctx context.Context) (Listing, error) {
	published, err := r.Fleet.ReadRefusals(ctx)
	if err != nil {
		return Listing{}, err
	}
	if !time.Now().Before(r.roster.until) {
		r.roster = readRoster(ctx, r.Fleet, published)
	}
	return r.roster.join(published), nil
}

// join gives each member a list, which is empty and partial if it keeps none up.
func (r roster) join(published []fleet.Refusals) (listing Listing) {
	isHeard := map[string]bool{}
	for _, list := range published {
		member := r.members[list.Member()]
		if r.retired[list.Member()] || !member.PublishesRefusals() {
			continue
		}
		isHeard[list.Member()] = true
		listing.Lists = append(listing.Lists, List{
			Node: list.Node, Owner: list.Owner, IsDown: member.Down, Services: list.Services,
			isPartial: list.Unreadable != "" || list.Omitted != fleet.Counts{},
		})
	}
	for name, member := range r.members {
		if !isHeard[name] {
			listing.Lists = append(listing.Lists, List{Node: member.Node, Owner: member.Owner, isPartial: true})
		}
	}
	if !r.seesAll {
		listing.Unseen = append(listing.Unseen, unknownMember)
	}
	return listing
}
