package gateway

import (
	"maps"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// maxDeparted bounds the records that are remembered. Past it, a service that goes is new when it returns.
const maxDeparted = 4096

// departed has the records of services that have lately left the agent, for the mode ratchet.
// Patroni deregisters a primary as it steps down, and would otherwise not return as a replica.
// The zero value is ready.
type departed struct {
	mu   sync.Mutex
	byID map[model.ScopedID]departure
}

type departure struct {
	record *ledger.Record
	at     time.Time
}

func (d departure) isOver() bool { return time.Since(d.at) > waitLimit }

func (d *departed) add(r *ledger.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byID = map[model.ScopedID]departure{}
	}
	delete(d.byID, r.ScopedID())
	if len(d.byID) < maxDeparted {
		d.byID[r.ScopedID()] = departure{r, time.Now()}
	}
}

// get returns the last record of an ID, or nil.
func (d *departed) get(id model.ScopedID) *ledger.Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := d.byID[id]; !last.isOver() {
		return last.record
	}
	return nil
}

func (d *departed) expire() {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.byID, func(_ model.ScopedID, last departure) bool { return last.isOver() })
}
