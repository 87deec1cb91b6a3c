package hookset

// keepsDataOf fails if data has changed its shape under a policy that has not changed.
func (s *Set) keepsDataOf(before *Set) error { return s.found.KeepsDataOf(before.found) }
