package coordinator

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

// awayUntil are servers that are back at a time.
type awayUntil time.Time

func (back awayUntil) Call(context.Context, string, string, url.Values, any) ([]byte, uint64, error) {
	if time.Now().Before(time.Time(back)) {
		return nil, 0, errors.New("no cluster leader")
	}
	return []byte("[]"), 1, nil
}

func TestAnAuditThatAnOutageHasStoppedIsRepeatedAsItEnds(t *testing.T) {
	for _, test := range []struct {
		err          string
		outage, want time.Duration
	}{
		{"", 0, time.Minute},
		{"permission denied", 0, time.Minute},
		{"no cluster leader", 9 * time.Second, 10 * time.Second},
		{"no cluster leader", time.Hour, time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			c := New(Options{Fleet: fleet.Fleet{KV: consulapi.Client{Consul: awayUntil(began.Add(test.outage))}}, Period: time.Minute})
			c.last.Err = test.err
			c.rest(t.Context())
			if got := time.Since(began); got != test.want {
				t.Errorf("%+v: it rests %s", test, got)
			}
		})
	}
}
