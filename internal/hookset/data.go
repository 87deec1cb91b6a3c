package hookset

import (
	"errors"

	"github.com/policy-registrar/registrar/internal/config"
)

// checkDataStays fails if data has changed its shape under a policy that has not changed. It compares a new
// set with the one in force, or at a start with the last good one.
func (r *Loader) checkDataStays(c config.Config, next *Set, lastGood *lastGoodSet) error {
	if before := r.inForce(); before != nil {
		return next.keepsDataOf(before)
	}
	if r.LastGood == nil || len(next.found.Data)+len(c.Hooks.ParamsFiles) == 0 || r.LastGood.has(next) {
		return nil
	}
	before, err := lastGood.get()
	if err != nil {
		return nil //nolint:nilerr // there is nothing to compare with, or to go on with
	}
	return next.keepsDataOf(before)
}

func (s *Set) keepsDataOf(before *Set) error {
	return errors.Join(s.found.KeepsDataOf(before.found), s.local.keepsPluginParamsOf(before.local))
}

// KeepsDataOf is that check for releases. The publisher makes it, since a member may have missed the releases between two.
func (r *Release) KeepsDataOf(before *Release) error {
	return Relative(errors.Join(r.found.KeepsDataOf(before.found), r.part.keepsPluginParamsOf(before.part)), r.dir)
}
