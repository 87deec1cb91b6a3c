package audit

import (
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// listing finds entries by their place. A place has two if its ID moved to another service between the reads of both.
type listing map[Instance][]*entry

func (l listing) add(entries []*entry) {
	for _, e := range entries {
		at := InstanceOf(*e.instance)
		l[at] = append(l[at], e)
	}
}

func (l listing) remove(entries []*entry) {
	for _, e := range entries {
		at := InstanceOf(*e.instance)
		l[at] = slices.DeleteFunc(l[at], func(other *entry) bool { return other == e })
		if len(l[at]) == 0 {
			delete(l, at)
		}
	}
}

// subjectOf returns an entry as it stands.
func (l listing) subjectOf(e *entry) subject {
	at := InstanceOf(*e.instance)
	service := e.instance.Service.AsSubmitted()
	if parentID, hasSidecarID := model.ParentID(at.ID); hasSidecarID && service.Proxy != nil {
		at.ID = parentID
		if parents := l[at]; len(parents) > 0 {
			return subject{service: service, parent: new(parents[len(parents)-1].instance.Service.AsSubmitted())}
		}
	}
	return subject{service: service}
}

// sidecarsOf returns the entries that may be judged as part of e.
func (l listing) sidecarsOf(e *entry) []*entry {
	at := InstanceOf(*e.instance)
	at.ID = model.SidecarID(at.ID)
	return l[at]
}
