package preview

import (
	"cmp"
	"context"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// CountAllMoves compares judged services with what is registered, whatever has moved them.
func CountAllMoves(services []model.Submission) Moves {
	return countFromRegistered(services, func(model.Submission) bool { return true })
}

// CountMovesByHooks leaves out of CountAllMoves what a definition may have moved. Hooks have moved a service if they give
// it a name, an address or a port that is neither registered nor submitted, or if earlier hooks leave it where it is.
func CountMovesByHooks(ctx context.Context, services []model.Submission, earlier ...model.Admitter) Moves {
	return countFromRegistered(services, func(s model.Submission) bool {
		registered, submitted, admitted := s.Registered, s.Entry.Service, s.Decision.Service
		leavesIt := func(hooks model.Admitter) bool {
			d := s.Judge(ctx, hooks)
			return d.Verdict == model.Allow && isSamePlace(*registered, d.Service)
		}
		return isNew(admitted.Name, registered.Name, submitted.Name) ||
			isNew(cmp.Or(admitted.Address, s.NodeAddress), registered.Address, cmp.Or(submitted.Address, s.NodeAddress)) ||
			isNew(admitted.Port, registered.Port, submitted.Port) ||
			slices.ContainsFunc(earlier, leavesIt)
	})
}

func countFromRegistered(services []model.Submission, counts func(model.Submission) bool) (m Moves) {
	for _, s := range services {
		if s.Registered == nil || s.Entry == nil || s.Decision == nil {
			continue
		}
		m.Judged++
		s.Running = s.Registered
		if move := (Difference{Submission: s, After: *s.Decision}).Move(); move != "" && counts(s) {
			m.add(move)
		}
	}
	return m
}

func isNew[T comparable](value, registered, submitted T) bool {
	return value != registered && value != submitted
}
