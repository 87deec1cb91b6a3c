package hookset

import (
	"context"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/preview"
)

// NewLastApplied returns the keeper of the hooks of the last `apply` with a configuration, or nil. They are only a cache,
// and never stand in.
func NewLastApplied(c config.Config, file string) *LastGood {
	root := StateDir(c, "hooks")
	if root == "" {
		return nil
	}
	return &LastGood{dir: filepath.Join(root, "applied", processKey(c, file)), owner: c.Services.Owner}
}

// BrakeOnce is the brake for a command that runs once, on services that the set has judged. Definitions may move any
// number, so a move counts only if the set's own edits make it, or if one of the kept sets would not.
func (s *Set) BrakeOnce(ctx context.Context, c config.Config, services []model.Submission, kept ...*LastGood) error {
	settings := c.Hooks.Brake
	if s.Digest() == settings.Accept || !isBraked(preview.CountAllMoves(services), settings) {
		return nil
	}
	var earlier []model.Admitter
	for _, keeper := range kept {
		loader := Loader{LastGood: keeper, Release: s.release()}
		if before, err := loader.loadLastGood(ctx, c, keptExemptions, hclog.NewNullLogger()); err == nil {
			defer before.Close()
			earlier = append(earlier, before)
		}
	}
	if count := preview.CountMovesByHooks(ctx, services, earlier...); isBraked(count, settings) {
		return &BrakeError{Digest: s.Digest(), Moves: count}
	}
	return nil
}
