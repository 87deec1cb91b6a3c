package fleet

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAMemberThatWasFrozenInALookSoonLooksAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := refusalsWriter{Member: &Member{}, stored: Refusals{Changed: time.Now()}, readAt: time.Now()}
		w.Refusals = func() ([]Refusal, bool) {
			time.Sleep(5 * time.Minute)
			return nil, true
		}
		if pause, _, err := w.sync(t.Context()); err != nil || pause > lookPeriod {
			t.Errorf("it rests %s: %v", pause, err)
		}
	})
}
