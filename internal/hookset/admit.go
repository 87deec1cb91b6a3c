package hookset

import (
	"context"

	"github.com/policy-registrar/registrar/core/model"
)

// Admit is that of the chain, with the name of the release.
func (s *Set) Admit(ctx context.Context, req model.Request) model.Decision {
	d := s.Chain.Admit(ctx, req)
	d.Release = s.releaseDigest
	return d
}
