package engine

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/outbox"
)

func TestOnlyAStalledObserverMissesEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const burst = 2 * outbox.MaxBytes / eventBytes
		resume, seen := make(chan struct{}), 0
		v := newEvents([]model.Observer{{Write: func(model.Action, time.Duration) { <-resume; seen++ }}})
		for range 2 {
			for range burst {
				v.write(model.Action{}, 0)
			}
			time.Sleep(stallTime) // virtual
		}
		close(resume)
		v.close()
		if seen <= burst || seen > burst+burst/2 {
			t.Errorf("it saw %d events, of %d before the stall and as many after", seen, burst)
		}
	})
}
