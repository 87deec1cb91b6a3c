package coordinator

import (
	"context"
	"maps"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// sweeper deletes the refusals of members that are gone.
type sweeper struct {
	fleet.Fleet
	// inOffice is the condition of each deletion.
	inOffice consulapi.Op
	// wasGone has the keys that had no member in the last round.
	wasGone map[string]bool
	// isDeleted has those that were deleted, until their member is listed again. A member that the catalog
	// lacks writes its key anew, and deleting that too would never end.
	isDeleted map[string]bool
}

func newSweeper(f fleet.Fleet, inOffice consulapi.Op) *sweeper {
	return &sweeper{Fleet: f, inOffice: inOffice, isDeleted: map[string]bool{}}
}

// sweep spares a key for one round, since a new member's list may be there before its registration.
// A failure is not reported: readers leave out the lists of retired members anyway.
func (s *sweeper) sweep(ctx context.Context, members []fleet.Listed) {
	keys, err := s.KV.Names(ctx, s.Key(fleet.RefusalsPrefix))
	if err != nil {
		return
	}
	isListed := make(map[string]bool, len(members))
	for _, m := range members {
		isListed[s.RefusalsKey(m.Name())] = true
	}
	maps.DeleteFunc(s.isDeleted, func(key string, _ bool) bool { return isListed[key] })

	isGone := map[string]bool{}
	var deletions []consulapi.Op
	for _, key := range keys {
		isGone[key] = !isListed[key]
		if isGone[key] && s.wasGone[key] && !s.isDeleted[key] && len(deletions) < consulapi.MaxOps-1 {
			deletions = append(deletions, consulapi.Op{Verb: "delete", Key: key})
		}
	}
	s.wasGone = isGone
	if len(deletions) == 0 || !s.maySweep(ctx) {
		return
	}
	if _, err := s.KV.Do(ctx, append(deletions, s.inOffice)...); err == nil {
		for _, op := range deletions {
			s.isDeleted[op.Key] = true
		}
	}
}

// maySweep asks for the right to see every member too, since ACLs hide one in silence.
func (s *sweeper) maySweep(ctx context.Context) bool {
	may, _ := s.KV.Permits(ctx,
		consulapi.Right{Resource: "node", Access: "read"},
		consulapi.Right{Resource: "service", Segment: s.Service, Access: "read"},
		consulapi.Right{Resource: "key", Segment: s.Key(fleet.RefusalsPrefix), Access: "write"})
	return may
}
