package hookset

import (
	"context"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/hookset/moves"
)

// guessTime bounds how long the hooks in force judge the services of sources that cannot be read.
const guessTime = 3 * time.Second

// isUnread reports whether a request is made of a registered service, for want of its submission.
func isUnread(req core.Request) bool {
	return req.Source.Origin == "" && req.Source.Kind != core.GatewaySource
}

// countMoves is moves.Try for services of which some may be unread. Those have been edited once
// already, so next is compared with what before makes of them, and not with what is registered.
func countMoves(ctx context.Context, before, next core.Admitter, services []moves.Running, percent int) moves.Count {
	guessing, cancel := context.WithTimeout(ctx, guessTime)
	defer cancel()
	known := make([]moves.Running, 0, len(services))
	for _, s := range services {
		if !isUnread(s.Request) {
			known = append(known, s)
		} else if guessing.Err() == nil {
			known = append(known, guessSubmission(guessing, allowingUnread(before), s))
		}
	}
	return moves.Try(ctx, allowingUnread(next), known, percent)
}

// guessSubmission leaves out an address that the hooks would fill in, since they may do so only where there is none.
func guessSubmission(ctx context.Context, hooks core.Admitter, s moves.Running) moves.Running {
	bare := s.Request
	bare.Service.Address = ""
	if d := admit.Judge(ctx, hooks, bare); d.Verdict == core.Allow && d.Service.Address == s.Admitted.Address {
		return moves.Running{Request: bare, Admitted: d.Service}
	}
	if d := admit.Judge(ctx, hooks, s.Request); d.Verdict == core.Allow {
		s.Admitted = d.Service
	}
	return s
}

// allowingUnread overlooks the denial of an unread service, which may be for the checks that it lacks.
func allowingUnread(hooks core.Admitter) core.Admitter {
	return admit.Func(func(ctx context.Context, req core.Request) core.Decision {
		d := hooks.Admit(ctx, req)
		if d.Verdict == core.Deny && isUnread(req) {
			d.Verdict = core.Allow
		}
		return d
	})
}
