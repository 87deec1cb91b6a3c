package catalog

import (
	"container/list"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

const (
	// The journal forgets the entries that have been left alone for longest, beyond either bound.
	maxEntries, maxBytes = 4096, 16 << 20
	// refusalLife is how long a refusal is shown.
	refusalLife = time.Hour
)

// Journal remembers the latest write of each service, by [EntryID]. The catalog itself
// is the record, so this is kept in memory only. The zero value is ready.
type Journal struct {
	mu   sync.Mutex
	byID map[string]*list.Element
	// order holds the entries, the latest first.
	order list.List
	bytes int
}

type entry struct {
	id    string
	bytes int
	// written is nil until Consul has taken a write.
	written *Written
	// refused is set if the latest write was. times counts the refusals in a row with its reason.
	refused   *core.Status
	refusedAt time.Time
	times     int
}

// Written is a write that Consul has taken.
type Written struct {
	Status  core.Status
	Service core.Service
	Caller  ledger.Caller
}

func (e *entry) status(now time.Time) *core.Status {
	switch {
	case e.refused != nil && now.Sub(e.refusedAt) < refusalLife:
		return e.refused
	case e.written != nil:
		return &e.written.Status
	}
	return nil
}

// Wrote notes a write. It returns the one before it, or nil, and the IDs that had to make room.
func (j *Journal) Wrote(w Written) (previous *Written, forgotten []string) {
	forgotten = j.update(&w.Status, func(e *entry) {
		previous = e.written
		e.written, e.refused, e.times = &w, nil, 0
	})
	return previous, forgotten
}

// Refused notes a refusal. It returns how often in a row it has had this reason, and the IDs that had to make room.
func (j *Journal) Refused(status core.Status) (times int, forgotten []string) {
	now := status.Since
	forgotten = j.update(&status, func(e *entry) {
		if e.refused == nil || e.refused.Reason != status.Reason {
			e.times = 0
		}
		e.refused, e.refusedAt, e.times = &status, now, e.times+1
		times = e.times
	})
	return times, forgotten
}

// update has change put a status into its entry.
func (j *Journal) update(status *core.Status, change func(*entry)) (forgotten []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	e := &entry{id: status.ID}
	if old := j.byID[e.id]; old != nil {
		e = j.remove(old)
	}
	if old := e.status(status.Since); old != nil && old.State == status.State {
		status.Since = old.Since
	}
	change(e)
	e.bytes = len(jsontree.Raw(e.written)) + len(jsontree.Raw(e.refused))
	if j.byID == nil {
		j.byID = map[string]*list.Element{}
	}
	j.byID[e.id] = j.order.PushFront(e)
	j.bytes += e.bytes
	for j.order.Len() > maxEntries || j.bytes > maxBytes && j.order.Len() > 1 {
		forgotten = append(forgotten, j.remove(j.order.Back()).id)
	}
	return forgotten
}

func (j *Journal) remove(element *list.Element) *entry {
	e := j.order.Remove(element).(*entry)
	delete(j.byID, e.id)
	j.bytes -= e.bytes
	return e
}

// Deleted ends the entries of what a step has deleted, and returns their IDs.
func (j *Journal) Deleted(step *consulwire.Step) (ended []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch id := EntryID(step.Place, step.ID); {
	case step.Action == consulwire.DeleteService && j.byID[id] != nil:
		ended = append(ended, j.remove(j.byID[id]).id)
	case step.Action == consulwire.DeleteNode:
		for other, element := range j.byID {
			if strings.HasPrefix(other, id) {
				ended = append(ended, j.remove(element).id)
			}
		}
	}
	return ended
}

// Statuses returns the status of each entry that has one to show.
func (j *Journal) Statuses(now time.Time) (statuses []core.Status) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, element := range j.byID {
		if status := element.Value.(*entry).status(now); status != nil {
			statuses = append(statuses, *status)
		}
	}
	return statuses
}

func (j *Journal) written(id string) *Written {
	j.mu.Lock()
	defer j.mu.Unlock()
	if element := j.byID[id]; element != nil {
		return element.Value.(*entry).written
	}
	return nil
}

// Registered returns what the catalog was last given under an ID, or nil.
func (j *Journal) Registered(id string) *core.Service {
	if w := j.written(id); w != nil {
		return &w.Service
	}
	return nil
}

// RegisteredBy returns the caller behind what the catalog has of a subject. It is
// zero if no write is remembered, or if the service has changed by another door since.
func (j *Journal) RegisteredBy(s *Subject) ledger.Caller {
	if w := j.written(s.ID()); w != nil && s.Before != nil && sameInCatalog(w.Service, s.Before.Service) {
		return w.Caller
	}
	return ledger.Caller{}
}
