package gateway

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// maxDeparted bounds the records that are remembered. Past it, the one that left first is new when it returns.
const maxDeparted = 4096

// departed has the records of services that have lately left Consul, for the mode ratchet.
// Patroni deregisters a primary as it steps down, and would otherwise not return as a replica.
type departed struct {
	*lru.Cache[model.ScopedID, departure]
}

type departure struct {
	record *ledger.Record
	at     time.Time
}

func (d departed) add(r *ledger.Record) { d.Add(r.ScopedID(), departure{r, time.Now()}) }

// get returns the last record of an ID, or nil.
func (d departed) get(id model.ScopedID) *ledger.Record {
	if last, _ := d.Peek(id); time.Since(last.at) <= waitLimit {
		return last.record
	}
	return nil
}

func (d departed) expire() {
	for _, id := range d.Keys() {
		if d.get(id) == nil {
			d.Remove(id)
		}
	}
}
