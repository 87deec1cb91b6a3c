package preview

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

// guess is for a service whose source cannot be read, so that only what is registered is known. Hooks have
// edited that once already, so other hooks are compared with what those in force make of it a second time.
// An address that the hooks in force would fill in is left out, since they may do so only where there is none.
func guess(ctx context.Context, s model.Submission, inForce model.Admitter) model.Submission {
	bare, whole := guessWithAddress(s, ""), guessWithAddress(s, s.Running.Address)
	if d := bare.Judge(ctx, inForce); d.Verdict == model.Allow && d.Service.Address == s.Running.Address {
		bare.Running = &d.Service
		return bare
	}
	if d := whole.Judge(ctx, inForce); d.Verdict == model.Allow {
		whole.Running = &d.Service
	}
	return whole
}

// guessWithAddress overlooks denials, which may be for the checks or the origin that the guess lacks.
func guessWithAddress(s model.Submission, address string) model.Submission {
	ask := s.Judge
	s.Judge = func(ctx context.Context, hooks model.Admitter) model.Decision {
		return ask(ctx, admit.Func(func(ctx context.Context, req model.Request) model.Decision {
			req.Service.Address = address
			d := hooks.Admit(ctx, req)
			if d.Verdict == model.Deny {
				d.Verdict = model.Allow
			}
			return d
		}))
	}
	return s
}
