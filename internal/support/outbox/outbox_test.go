package outbox

import (
	"context"
	"slices"
	"testing"
)

func TestAStalledOutboxRefusesAndThenCatchesUpInOrder(t *testing.T) {
	o, release := Outbox{Limit: 3}, make(chan struct{})
	o.Post(func() { <-release })
	var accepted, ran []int
	for i := range 5 {
		if o.Post(func() { ran = append(ran, i) }) {
			accepted = append(accepted, i)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if o.Flush(ended) == nil {
		t.Error("a stalled outbox was flushed")
	}
	close(release)
	if err := o.Flush(t.Context()); err != nil || !slices.Equal(accepted, []int{0, 1, 2}) || !slices.Equal(ran, accepted) {
		t.Errorf("accepted %v and ran %v: %v", accepted, ran, err)
	}
}
