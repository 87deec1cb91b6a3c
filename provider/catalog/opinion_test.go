package catalog

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

func TestARestartingStandbyIsAwaitedWhateverTheInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 5 * time.Minute
		p := New(nil, Options{})
		s := p.source("files")
		s.group = &group{board: &board{}}
		leading := &term{ctx: t.Context(), doubts: map[*runner]*doubt{}}
		r := &runner{source: s, question: "q", check: &model.Check{Type: model.CheckTCP, Interval: interval.String()}}
		standbyFinds := func(results map[question]model.Health) {
			p.locked(func() {
				s.group.board.peers = []peer{{notice: notice{Name: "b"}, results: results}}
				s.announce()
			})
		}
		wantAfter := func(wait time.Duration, results map[question]model.Health, want model.Health) {
			t.Helper()
			go func() {
				time.Sleep(wait)
				var problem error
				p.locked(func() { problem = leading.problem() })
				if says := strings.Contains(fmt.Sprint(problem), "the result of b is awaited"); says != (wait > usualAnswer) {
					t.Errorf("after %s the problem is: %v", wait, problem)
				}
				standbyFinds(results)
			}()
			standbyFinds(nil)
			if got, _, isDecided := p.consult(leading, r, model.Critical); got != want || !isDecided {
				t.Errorf("got %s, decided: %t; want %s", got, isDecided, want)
			}
			if problem := leading.awaitingErr(); problem != nil {
				t.Errorf("once decided: %v", problem)
			}
			time.Sleep(interval)
		}
		passes := map[question]model.Health{r.question: model.Passing}
		wantAfter(time.Second, passes, model.Passing)
		wantAfter(usualGrace-time.Second, passes, model.Passing)
		wantAfter(time.Minute, nil, model.Critical)
	})
}
