package definition

import (
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core"
)

// Join makes one snapshot of files, giving each top-level check to its service.
func Join(files ...File) core.Snapshot {
	var snapshot core.Snapshot
	snapshot.Entries = slices.Grow(snapshot.Entries, len(files))
	for _, f := range files {
		snapshot.Entries = append(snapshot.Entries, f.Entries...)
	}
	for _, f := range files {
		for _, p := range f.Problems {
			if f.Blank && len(snapshot.Entries) == 0 { // or else finding nothing would pass for success
				p.Warning = false
			}
			snapshot.Problems = append(snapshot.Problems, p)
		}
	}
	if slices.ContainsFunc(files, func(f File) bool { return len(f.Checks) > 0 }) {
		addChecks(&snapshot, files)
	}
	hasBlank := slices.ContainsFunc(files, func(f File) bool { return f.Blank })
	snapshot.Partial = hasBlank || slices.ContainsFunc(snapshot.Problems, func(p core.Problem) bool { return !p.Warning })
	return snapshot
}

func addChecks(snapshot *core.Snapshot, files []File) {
	tokens := map[string]core.Secret{} // by the ID of every service and sidecar
	for _, entry := range snapshot.Entries {
		for s := &entry.Service; s != nil; s = s.Sidecar() {
			tokens[s.ID] = s.Token
		}
	}
	checks := map[string][]core.Check{}
	for _, f := range files {
		for _, c := range f.Checks {
			token, found := tokens[c.ServiceID]
			if !found {
				snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: c.Origin, Line: c.Line,
					Message: fmt.Sprintf("check %q is for service %q, which no readable file of this source declares", c.ID, c.ServiceID)})
				continue
			}
			checks[c.ServiceID] = append(checks[c.ServiceID], c.Check)
			if c.Token != "" && c.Token != token {
				snapshot.Problems = append(snapshot.Problems, core.Problem{Origin: c.Origin, Line: c.Line, Warning: true,
					Message: fmt.Sprintf("the token of check %q is not used; a check is registered with its service's", c.ID)})
			}
		}
	}
	for i, entry := range snapshot.Entries {
		snapshot.Entries[i].Service = withChecks(entry.Service, checks)
	}
}

func withChecks(s core.Service, checks map[string][]core.Check) core.Service {
	if sidecar := s.Sidecar(); sidecar != nil {
		s = s.WithSidecar(new(withChecks(*sidecar, checks)))
	}
	if more := checks[s.ID]; len(more) > 0 {
		s.Checks = slices.Concat(s.Checks, more)
		s = s.WithDefaults()
	}
	return s
}
