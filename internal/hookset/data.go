package hookset

// keepsDataOf fails if data has changed its shape under a policy that has not changed.
func (s *Set) keepsDataOf(before *Set) error { return s.found.KeepsDataOf(before.found) }

// KeepsDataOf does the same for releases. The publisher asks it, since a member may have missed the releases between two.
func (r *Release) KeepsDataOf(before *Release) error {
	return Relative(r.found.KeepsDataOf(before.found), r.dir)
}
