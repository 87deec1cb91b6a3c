package backoff

import (
	"testing"
	"time"
)

func TestTheWaitDoublesUpToItsLimit(t *testing.T) {
	policy := Policy{First: time.Second, Limit: time.Minute}
	longest := map[int]time.Duration{0: time.Second, 1: time.Second, 2: 2 * time.Second, 6: 32 * time.Second, 7: time.Minute, 1000: time.Minute}
	for failures, want := range longest {
		if got := policy.After(failures); got > want || got < want*3/4 {
			t.Errorf("after %d failures it waits %s, want up to a quarter less than %s", failures, got, want)
		}
	}
}
