package fleet

import (
	"testing"
	"time"
)

func TestATroubleIsToldAsItBeginsAndEnds(t *testing.T) {
	var told summary
	now := time.Now()
	beat := func(failing int, problems ...string) (isTold bool) {
		now = now.Add(heartbeatPeriod)
		told.update(func() (Counts, []string) { return Counts{Failing: failing}, problems }, now)
		return told.counts.Failing == failing && len(told.problems) == len(problems)
	}
	for i, isTold := range []bool{beat(0), beat(0, "no servers", "no audit"), beat(0, "no audit"), beat(0), beat(2), beat(0)} {
		if !isTold {
			t.Errorf("the change at heartbeat %d waits", i)
		}
	}

	const minutes = 100
	changes := 0
	for i := range int(minutes * time.Minute / heartbeatPeriod) {
		before := told.counts
		if beat(i % 2); told.counts != before {
			changes++
		}
	}
	if changes > 2*(minutes+writeBurst) {
		t.Errorf("a trouble that comes and goes costs %d writes in %d minutes", changes, minutes)
	}
}
