package hooks_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// deaf ignores its context for a service with a port, and uses its input afterwards.
type deaf struct{ release chan struct{} }

func (h deaf) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	if in.Service.Port > 0 {
		<-h.release
	}
	if in.Print != nil {
		in.Print("late")
	}
	_, err := in.JSON(nil)
	return hooks.Validation{}, err
}

func TestAHookThatIgnoresItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := deaf{make(chan struct{})}
		reason := func(digest string, port int) string { // with a new chain each time, as after a reload
			chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{{Name: "deaf", Digest: digest, Validator: hook}}})
			d, _ := chain.Explain(t.Context(), model.Request{Service: model.Service{Name: "web", Port: port}})
			return d.Reason()
		}
		started := time.Now()
		testenv.WantText(t, reason("v1", 1), "within its timeout of 1s")
		testenv.WantText(t, reason("v1", 1), "an earlier call on the same input")
		equal(t, "time", time.Since(started), 1100*time.Millisecond)
		equal(t, "another service", reason("v1", 0), "")

		for port := 2; port <= 4; port++ {
			testenv.WantText(t, reason("v1", port), "within its timeout")
		}
		testenv.WantText(t, reason("v1", 5), "4 earlier calls")
		equal(t, "a changed hook", reason("v2", 0), "")

		close(hook.release)
		synctest.Wait()
		equal(t, "once they have ended", reason("v1", 1), "")
	})
}

// The race detector judges what they share.
func TestAnAbandonedCallSharesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all []hooks.Hook
		for i, wait := range []time.Duration{0, 1500 * time.Millisecond, 400 * time.Millisecond} {
			all = append(all, hooks.Hook{Name: fmt.Sprint(i), Validator: deriving(wait)})
		}
		var called []string
		chain := newChain(t, hooks.Options{Hooks: all, Called: func(s hooks.Step) { called = append(called, s.Hook) }})
		d, steps := chain.Explain(t.Context(), model.Request{Service: web()})
		equal(t, "calls", called, []string{"0", "1", "2"})
		equal(t, "steps", len(steps), 3)
		equal(t, "reason", d.Reason(), "1: it did not finish within its timeout of 1s; if it needs longer, set timeout in its block, or limits.hook_timeout")
	})
}

// An admission starts again after an overrun, and must then give each hook its own answer.
func TestPrepareIsNotRepeatedAfterAnOverrun(t *testing.T) {
	for failing, want := range map[int]string{1: "[plugin slow]", 2: "[slow]"} {
		synctest.Test(t, func(t *testing.T) {
			prepared, released := 0, 0
			prepare := func(ctx context.Context) (context.Context, func(), error) {
				if prepared++; prepared == failing {
					released++
					return ctx, nil, errors.New("no instance")
				}
				return ctx, func() { released++ }, nil
			}
			chain := newChain(t, hooks.Options{Hooks: []hooks.Hook{
				{Name: "plugin", Prepare: prepare, Validator: deriving(0)}, {Name: "slow", Validator: deriving(2 * time.Second)},
			}})
			_, steps := chain.Explain(t.Context(), model.Request{Service: web()})
			var failed []string
			for _, step := range steps {
				if step.Err != nil {
					failed = append(failed, step.Hook)
				}
			}
			equal(t, "failed hooks", fmt.Sprint(failed), want)
			equal(t, "preparations and releases", []int{prepared, released}, []int{1, 1})
			time.Sleep(time.Minute) // virtual, for the abandoned calls
		})
	}
}

type deriving time.Duration

func (wait deriving) Validate(_ context.Context, in *hooks.Input) (hooks.Validation, error) {
	_, err := in.JSON(nil)
	if wait > 0 {
		time.Sleep(time.Duration(wait)) // virtual
		in.Print("late")
		_, err = hooks.Derive(in, func(*hooks.Input) (deriving, error) { return wait, nil })
	}
	return hooks.Validation{}, err
}

func TestOverlappingSecretsAreHidden(t *testing.T) {
	in := hooks.NewInput(model.Request{Service: model.Service{Checks: []model.Check{{Header: map[string][]string{"X": {"abcdef", "defghijk", "abcde"}}}}}})
	equal(t, "text", in.Redact("1 abcdefghijk 2 abcdeabcde abcd"), "1 <redacted> 2 <redacted><redacted> abcd")
}
