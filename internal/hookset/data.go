package hookset

import (
	"errors"
	"fmt"
)

// keepsDataOf fails if a policy of s reads what the set before it read and had, and s lacks.
// Such a rule would stop denying with no change to its text.
func (s *Set) keepsDataOf(before *Set) error {
	had := map[string]bool{}
	for _, use := range before.found.Data {
		had[use.Ref] = use.Exists
	}
	var errs []error
	for _, use := range s.found.Data {
		if had[use.Ref] && !use.Exists {
			errs = append(errs, fmt.Errorf("%s:%d: %s is in use and would be lost; restore it, give it an empty value such as [], or change the rule", use.File, use.Line, use.Ref))
		}
	}
	return errors.Join(errs...)
}
