package shared

import "time"

// SearchNow ends the wait before a search for earlier claims. It comes before Run.
func (s *Store) SearchNow() { s.searchAt = time.Time{} }
