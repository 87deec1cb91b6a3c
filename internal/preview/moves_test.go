package preview_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/preview"
)

// running returns services whose ports count from 1.
func running(n int) (services []model.Submission) {
	for i := 1; i <= n; i++ {
		s := model.Service{Name: fmt.Sprintf("s%03d", i), Port: i}.WithSidecar(&model.Service{Port: 20000 + i}).WithDefaults()
		services = append(services, model.Submission{
			Status: model.Status{ID: s.ID, Entry: &model.Entry{Service: s}}, Running: &s,
			Judge: func(ctx context.Context, hooks model.Admitter) model.Decision {
				return admit.Judge(ctx, hooks, model.Request{Service: s})
			},
		})
	}
	return services
}

// editing gives a verdict and an edit to the first n of those.
func editing(n int, verdict model.Verdict, edit func(*model.Service)) admit.Func {
	return func(_ context.Context, req model.Request) model.Decision {
		d := model.Decision{Verdict: model.Allow, Service: req.Service}
		if req.Service.Port <= n {
			d.Verdict = verdict
			edit(&d.Service)
		}
		return d
	}
}

func countMoves(t *testing.T, hooks model.Admitter, services []model.Submission, percent int) preview.Moves {
	return preview.CountMoves(t.Context(), services, nil, hooks, percent)
}

func rename(s *model.Service) { s.Name += "-x" }

func TestWhatCountsAsAMassMove(t *testing.T) {
	moveSidecar := func(s *model.Service) {
		sidecar := *s.Sidecar()
		sidecar.Port++
		*s = s.WithSidecar(&sidecar)
	}
	for name, test := range map[string]struct {
		services, percent int
		hooks             model.Admitter
		want              int
	}{
		"names":           {12, 50, editing(12, model.Allow, rename), 12},
		"addresses":       {12, 50, editing(12, model.Allow, func(s *model.Service) { s.Address = "10.0.0.1" }), 12},
		"ports":           {12, 50, editing(12, model.Allow, func(s *model.Service) { s.Port++ }), 12},
		"sidecars":        {12, 50, editing(12, model.Allow, moveSidecar), 12},
		"tags":            {12, 50, editing(12, model.Allow, func(s *model.Service) { s.Tags = []string{"x"} }), 0},
		"denied":          {12, 50, editing(12, model.Deny, rename), 0},
		"nine of nine":    {9, 50, editing(9, model.Allow, rename), 0},
		"ten of twenty":   {20, 50, editing(10, model.Allow, rename), 0},
		"ten of nineteen": {19, 50, editing(10, model.Allow, rename), 10},
		"a lower share":   {90, 10, editing(10, model.Allow, rename), 10},
	} {
		got := countMoves(t, test.hooks, running(test.services), test.percent)
		if got.Moved != test.want || got.Exceeds(test.percent) != (test.want > 0) {
			t.Errorf("%s: %+v", name, got)
		}
	}
	const want = "the name, address or port of 12 of 12 running services, such as s001, from s001 at <node>:1 to s001-x at <node>:1"
	if got := countMoves(t, editing(12, model.Allow, rename), running(12), 50).String(); got != want {
		t.Error(got)
	}
}

func TestHarmlessHooksAreNotAskedAboutEveryService(t *testing.T) {
	var calls atomic.Int64
	countMoves(t, editing(900, model.Allow, func(*model.Service) { calls.Add(1) }), running(900), 50)
	if n := calls.Load(); n < 450 || n > 800 {
		t.Errorf("%d calls", n)
	}
}

func TestManyServicesAreNoReasonToRefuseHarmlessHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heavy := editing(20000, model.Allow, func(*model.Service) { time.Sleep(6 * time.Millisecond) })
		if got := countMoves(t, heavy, running(20000), 50); got.Exceeds(50) {
			t.Error(got)
		}
	})
}

func TestWhatIsNotJudgedIsNeverSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, slow := time.Now(), editing(9000, model.Allow, func(*model.Service) { time.Sleep(3 * time.Second) })
		got := countMoves(t, slow, running(9000), 50)
		if took := time.Since(began); !got.Exceeds(50) || got.Moved > 0 || got.Judged+got.NotJudged != 9000 || took > 2*time.Minute {
			t.Errorf("%+v after %s", got, took)
		}
	})
	failing := admit.Func(func(context.Context, model.Request) model.Decision {
		return model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "h", Message: "timed out"}}}
	})
	if got := countMoves(t, failing, running(12), 50); got != (preview.Moves{NotJudged: 12, Failure: "s001: h: timed out"}) {
		t.Errorf("%+v", got)
	}
}

func TestAFailingHookIsNotAskedAgain(t *testing.T) {
	services := running(1)
	services[0].Decision = &model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "h", Message: "timed out"}}}
	before := editing(1, model.Allow, func(*model.Service) { t.Error("it was asked") })
	if d := preview.Compare(t.Context(), services, before, nil, time.Hour)[0]; !d.Judged || d.After.Verdict != model.Allow {
		t.Errorf("%+v", d)
	}
}
