package wasm

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// These tests run on synctest's clock, with guests that sleep.
const (
	sleepASecond = `(call $sleep (i64.const 1000000000))`
	sleepAnHour  = `(call $sleep (i64.const 3600000000000))`
)

// together makes n calls at once, and returns how long they took.
func together(n int, call func()) time.Duration {
	var calls sync.WaitGroup
	started := time.Now()
	for range n {
		calls.Go(call)
	}
	calls.Wait()
	return time.Since(started)
}

func TestPoolIsBounded(t *testing.T) {
	path := module(t, sleepASecond, "")
	synctest.Test(t, func(t *testing.T) {
		p := load(t, Options{Path: path, MaxInstances: 3})
		if took := together(12, func() { wantOK(t, p, "slow") }); took != 4*time.Second || len(p.pool.idle) != 3 {
			t.Errorf("12 calls took %s on %d instances", took, len(p.pool.idle))
		}
	})
}

func TestLeakingInstancesAreReplacedBeforeTheyFail(t *testing.T) {
	p := load(t, Options{Path: module(t, `(if (i32.eq (memory.grow (i32.const 10)) (i32.const -1)) (then unreachable))`, "")})
	instances := map[*instance]bool{}
	for range 500 {
		wantOK(t, p, "leak")
		for _, inst := range p.pool.idle {
			instances[inst] = true
		}
	}
	if len(instances) != 10 { // each lasts 52 calls
		t.Errorf("it used %d instances", len(instances))
	}
}

func TestCloseWaitsForCallsInFlight(t *testing.T) {
	path := module(t, sleepASecond, "")
	synctest.Test(t, func(t *testing.T) {
		p := load(t, Options{Path: path})
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() { wantOK(t, p, "slow") })
		}
		synctest.Wait()
		if took := together(1, func() { testenv.Must(t, p.Close()) }); took != time.Second {
			t.Errorf("Close took %s", took)
		}
		calls.Wait()
		wantFailure(t, p, "good", "closed")
	})
}

func TestAPluginThatKeepsHangingIsCutShort(t *testing.T) {
	for name, path := range map[string]string{
		"in calls":    module(t, sleepAnHour, ""),
		"in start-up": module(t, "", `(func (export "_initialize") `+sleepAnHour+`)`),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := load(t, Options{Path: path})
				hang := func() time.Duration {
					return together(1, func() {
						if _, err := mutate(p, "bad", time.Second); err == nil {
							t.Error("no error")
						}
					})
				}
				together(suspectAfter, func() { hang() })
				var probe sync.WaitGroup
				probe.Go(func() { hang() })
				synctest.Wait()
				if took := hang(); took != time.Second/20 {
					t.Errorf("beside the probe, a call took %s", took)
				}
				if name == "in calls" {
					wantOK(t, p, "good")
				}
				probe.Wait()
			})
		})
	}
}

func TestASlowPluginRecovers(t *testing.T) {
	path := module(t, sleepASecond, "")
	synctest.Test(t, func(t *testing.T) {
		p := load(t, Options{Path: path})
		together(suspectAfter, func() {
			if _, err := mutate(p, "slow", time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
		})
		for started := time.Now(); time.Since(started) <= suspectFor; {
			together(2, func() { _, _ = mutate(p, "slow", ample) })
		}
		together(2, func() { wantOK(t, p, "slow") })
	})
}
