package definition

import (
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Join makes one snapshot of files, giving each top-level check to its service.
func Join(files ...File) model.Snapshot {
	var snapshot model.Snapshot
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
	var lost []Check
	if slices.ContainsFunc(files, func(f File) bool { return len(f.Checks) > 0 }) {
		lost = addChecks(&snapshot, files)
	}
	for _, f := range files {
		lost = append(lost, f.lost...)
	}
	var cut []model.Problem
	if slices.ContainsFunc(files, func(f File) bool { return len(f.Nodes) > 0 }) {
		addNodes(&snapshot, files)
		cut = cutOff(snapshot.Entries, files)
		snapshot.Problems = append(snapshot.Problems, cut...)
	}
	leaveOutIncomplete(&snapshot, lost)
	hasBlank := slices.ContainsFunc(files, func(f File) bool { return f.Blank })
	snapshot.Partial = hasBlank || len(cut) > 0 || slices.ContainsFunc(snapshot.Problems, func(p model.Problem) bool { return !p.Warning })
	return snapshot
}

// addChecks returns those for which it finds no service.
func addChecks(snapshot *model.Snapshot, files []File) (lost []Check) {
	declared := map[model.ScopedID][]model.Service{} // every service and sidecar, in any namespace
	for _, entry := range snapshot.Entries {
		for s := &entry.Service; s != nil; s = s.Sidecar() {
			id := model.ScopedID{ID: s.ID}.On(NodeOf(entry))
			declared[id] = append(declared[id], *s)
		}
	}
	checks := map[model.ScopedID][]model.Check{}
	for _, f := range files {
		for _, c := range f.Checks {
			owner, err := c.ownerAmong(declared[model.ScopedID{ID: c.ServiceID}.On(c.Node)])
			if err != nil {
				snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: c.Origin, Line: c.Line, Message: err.Error()})
				lost = append(lost, c)
				continue
			}
			id := owner.ScopedID().On(c.Node)
			checks[id] = append(checks[id], c.Check)
			if c.Token != "" && c.Token != owner.Token {
				snapshot.Problems = append(snapshot.Problems, model.Problem{Origin: c.Origin, Line: c.Line, Warning: true,
					Message: fmt.Sprintf("the token of check %q is not used; a check is registered with its service's", c.ID)})
			}
		}
	}
	for i, entry := range snapshot.Entries {
		snapshot.Entries[i].Service = withChecks(entry.Service, NodeOf(entry), checks)
	}
	return lost
}

// ownerAmong picks the check's service from those with its service_id. A check that names no namespace may be for the only one.
func (c Check) ownerAmong(services []model.Service) (model.Service, error) {
	want := model.NewScopedID(c.Namespace, c.ServiceID)
	if i := slices.IndexFunc(services, func(s model.Service) bool { return s.ScopedID() == want }); i >= 0 {
		return services[i], nil
	}
	switch {
	case len(services) == 0 || c.Namespace != "":
		return model.Service{}, fmt.Errorf("check %q is for service %q, which no readable file of this source declares", c.ID, want.On(c.Node))
	case slices.ContainsFunc(services, func(s model.Service) bool { return s.ScopedID() != services[0].ScopedID() }):
		return model.Service{}, fmt.Errorf("check %q is for service %q, which is in several namespaces; give the check a namespace", c.ID, want)
	}
	return services[0], nil
}

func withChecks(s model.Service, node string, checks map[model.ScopedID][]model.Check) model.Service {
	if sidecar := s.Sidecar(); sidecar != nil {
		s = s.WithSidecar(new(withChecks(*sidecar, node, checks)))
	}
	if more := checks[s.ScopedID().On(node)]; len(more) > 0 {
		s.Checks = slices.Concat(s.Checks, more)
		s = s.WithDefaults()
	}
	return s
}
