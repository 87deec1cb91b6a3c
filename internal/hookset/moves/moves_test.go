package moves_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/hookset/moves"
)

// running returns services whose ports count from 1.
func running(n int) (services []moves.Running) {
	for i := 1; i <= n; i++ {
		s := core.Service{Name: fmt.Sprintf("s%03d", i), Port: i}.WithSidecar(&core.Service{Port: 20000 + i}).WithDefaults()
		services = append(services, moves.Running{Request: core.Request{Service: s}, Admitted: s})
	}
	return services
}

// editing gives a verdict and an edit to the first n of those.
func editing(n int, verdict core.Verdict, edit func(*core.Service)) admit.Func {
	return func(_ context.Context, req core.Request) core.Decision {
		d := core.Decision{Verdict: core.Allow, Service: req.Service}
		if req.Service.Port <= n {
			d.Verdict = verdict
			edit(&d.Service)
		}
		return d
	}
}

func rename(s *core.Service) { s.Name += "-x" }

func TestWhatCountsAsAMassMove(t *testing.T) {
	moveSidecar := func(s *core.Service) {
		sidecar := *s.Sidecar()
		sidecar.Port++
		*s = s.WithSidecar(&sidecar)
	}
	for name, test := range map[string]struct {
		services, percent int
		hooks             core.Admitter
		want              int
	}{
		"names":           {12, 50, editing(12, core.Allow, rename), 12},
		"addresses":       {12, 50, editing(12, core.Allow, func(s *core.Service) { s.Address = "10.0.0.1" }), 12},
		"ports":           {12, 50, editing(12, core.Allow, func(s *core.Service) { s.Port++ }), 12},
		"sidecars":        {12, 50, editing(12, core.Allow, moveSidecar), 12},
		"tags":            {12, 50, editing(12, core.Allow, func(s *core.Service) { s.Tags = []string{"x"} }), 0},
		"denied":          {12, 50, editing(12, core.Deny, rename), 0},
		"nine of nine":    {9, 50, editing(9, core.Allow, rename), 0},
		"ten of twenty":   {20, 50, editing(10, core.Allow, rename), 0},
		"ten of nineteen": {19, 50, editing(10, core.Allow, rename), 10},
		"a lower share":   {90, 10, editing(10, core.Allow, rename), 10},
	} {
		got := moves.Try(t.Context(), test.hooks, running(test.services), test.percent)
		if got.Moved != test.want || got.Exceeds(test.percent) != (test.want > 0) {
			t.Errorf("%s: %+v", name, got)
		}
	}
	const want = "the name, address or port of 12 of 12 running services, such as s001, from s001 at <node>:1 to s001-x at <node>:1"
	if got := moves.Try(t.Context(), editing(12, core.Allow, rename), running(12), 50).String(); got != want {
		t.Error(got)
	}
}

func TestHarmlessHooksAreNotAskedAboutEveryService(t *testing.T) {
	var calls atomic.Int64
	moves.Try(t.Context(), editing(900, core.Allow, func(*core.Service) { calls.Add(1) }), running(900), 50)
	if n := calls.Load(); n < 450 || n > 800 {
		t.Errorf("%d calls", n)
	}
}

func TestSlowHooksAreJudgedByASample(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		got := moves.Try(t.Context(), editing(9000, core.Allow, func(s *core.Service) {
			time.Sleep(300 * time.Millisecond)
			rename(s)
		}), running(9000), 50)
		if took := time.Since(began); !got.Exceeds(50) || took > 6*time.Second {
			t.Errorf("%+v after %s", got, took)
		}
	})
}
