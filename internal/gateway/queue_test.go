package gateway

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheQueueNamesItsLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{size: 1, wait: time.Second}
		testenv.WantError(t, q.enter(t.Context(), false), "hooks have not loaded", "queue_wait")
		q.open(1)
		testenv.Must(t, q.enter(t.Context(), false))
		waited := make(chan error)
		go func() { waited <- q.enter(t.Context(), false) }()
		synctest.Wait()
		testenv.WantError(t, q.enter(t.Context(), false), "queue_size")
		testenv.WantError(t, <-waited, "its turn has not come", "queue_wait")

		gone, hangUp := context.WithCancel(t.Context())
		hangUp()
		testenv.WantError(t, q.enter(gone, false), "canceled")
		q.leave()
		testenv.Must(t, q.enter(t.Context(), false))
	})
}

func TestTheNewestGoesFirstAndWhatFailedBeforeLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{size: 3, wait: time.Second}
		served := make(chan string)
		for _, name := range []string{"old", "new", "failed"} {
			go func() {
				if err := q.enter(t.Context(), name == "failed"); err == nil {
					defer q.leave()
				}
				served <- name
			}()
			synctest.Wait()
		}
		q.open(1)
		if order := []string{<-served, <-served, <-served}; !slices.Equal(order, []string{"new", "old", "failed"}) {
			t.Errorf("the order is %q", order)
		}
	})
}
