package preview

import "github.com/policy-registrar/registrar/core/model"

// CountMovingEdits counts moves where the hooks that ran before are not known. It takes services as the new hooks have judged
// them. One has moved if they give it a name, an address or a port that is neither the registered nor the submitted one.
func CountMovingEdits(services []model.Submission) (m Moves) {
	for _, s := range services {
		if s.Registered == nil || s.Entry == nil || s.Decision == nil {
			continue
		}
		m.Judged++
		registered, submitted, admitted := s.Registered, s.Entry.Service, s.Decision.Service
		if isNew(admitted.Name, registered.Name, submitted.Name) ||
			isNew(admitted.Address, registered.Address, submitted.Address) ||
			isNew(admitted.Port, registered.Port, submitted.Port) {
			s.Running = registered
			m.add(Difference{Submission: s, After: *s.Decision}.Move())
		}
	}
	return m
}

func isNew[T comparable](value, registered, submitted T) bool {
	return value != registered && value != submitted
}
