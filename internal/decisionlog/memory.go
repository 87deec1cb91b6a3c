package decisionlog

import (
	"crypto/sha256"
	"slices"
	"sync/atomic"

	"github.com/policy-registrar/registrar/core/model"
)

// maxIDs bounds the memory, since an ID that a client has tried in vain is never reported as gone.
const maxIDs = 200_000

type serviceKey struct {
	source string
	id     model.ScopedID
}

// entry is what the log has said last of a service.
type entry struct {
	key    serviceKey
	digest [sha256.Size]byte
	// lost is set if a line was not written, so that the next decision is logged even if it is the same.
	lost atomic.Bool

	// allowed is an engine's decision to write the service, and outcome the last that was logged of it.
	allowed *model.Decision
	outcome model.Outcome
	// obstructed is set while the engine does not write the service for this source.
	obstructed bool
}

// memory holds an entry for each source of an ID. The zero value is ready.
type memory struct{ byID map[model.ScopedID][]*entry }

func (m *memory) get(key serviceKey) *entry {
	for _, e := range m.byID[key.id] {
		if e.key == key {
			return e
		}
	}
	return nil
}

// put may forget any other ID, which costs a repeated line or a missing outcome.
func (m *memory) put(e *entry) {
	m.remove(e.key)
	if m.byID == nil {
		m.byID = map[model.ScopedID][]*entry{}
	}
	if len(m.byID) >= maxIDs {
		for id := range m.byID {
			delete(m.byID, id)
			break
		}
	}
	m.byID[e.key.id] = append(m.byID[e.key.id], e)
}

func (m *memory) remove(key serviceKey) {
	if rest := slices.DeleteFunc(m.byID[key.id], func(e *entry) bool { return e.key == key }); len(rest) > 0 {
		m.byID[key.id] = rest
	} else {
		delete(m.byID, key.id)
	}
}
