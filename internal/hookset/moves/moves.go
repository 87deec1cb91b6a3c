// Package moves counts the running services whose name, address or port other hooks would change.
package moves

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
)

const (
	// least is the number of services below which moving all of them is no mass move.
	least = 10
	// timeLimit keeps hooks that hang from holding up the reload that mends them.
	timeLimit = 5 * time.Second
)

// Running is a service as it was submitted, and as the hooks in force have it.
type Running struct {
	Request  core.Request
	Admitted core.Service
}

// Count is the result of a trial. Its JSON is part of a stored format.
type Count struct {
	Moved  int `json:"moved"`
	Judged int `json:"judged"`
	// Example describes one of the moves.
	Example string `json:"example"`
}

// Exceeds reports whether the moves are many, and more than a share of all.
func (c Count) Exceeds(percent int) bool { return c.Moved >= least && c.Moved*100 > c.Judged*percent }

func (c Count) String() string {
	return fmt.Sprintf("the name, address or port of %d of %d running services, such as %s", c.Moved, c.Judged, c.Example)
}

// Try judges services with other hooks. It returns a zero Count as soon as the moves cannot exceed
// percent. The order is random, so that those judged within the time limit stand for the rest.
func Try(ctx context.Context, hooks core.Admitter, services []Running, percent int) Count {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	t := &tally{total: len(services), percent: percent}
	var judging errgroup.Group
	judging.SetLimit(runtime.GOMAXPROCS(0))
	for _, i := range rand.Perm(len(services)) {
		if ctx.Err() != nil || !t.mayExceed() {
			break
		}
		judging.Go(func() error {
			if move := services[i].moveBy(ctx, hooks); ctx.Err() == nil {
				t.add(move)
			}
			return nil
		})
	}
	_ = judging.Wait() // none fails
	if !t.mayExceed() {
		return Count{}
	}
	return t.Count
}

// moveBy describes how hooks move r, or is empty. One that they refuse stays as it is.
func (r Running) moveBy(ctx context.Context, hooks core.Admitter) string {
	req, registered := r.Request, r.Request
	registered.Service = r.Admitted
	req.Registered = &registered
	d := admit.Judge(ctx, hooks, req)
	if d.Verdict != core.Allow {
		return ""
	}
	before, after := r.Admitted, d.Service
	if isSamePlace(before, after) && before.Sidecar() != nil && after.Sidecar() != nil {
		before, after = *before.Sidecar(), *after.Sidecar()
	}
	if isSamePlace(before, after) {
		return ""
	}
	return fmt.Sprintf("%s, from %s at %s to %s at %s", d.ID, fullName(before), before.Redacted().Endpoint(), fullName(after), after.Redacted().Endpoint())
}

// fullName is by what a service is discovered.
func fullName(s core.Service) model.ScopedID { return s.ScopedID().With(s.Name) }

func isSamePlace(a, b core.Service) bool {
	return fullName(a) == fullName(b) && a.Endpoint() == b.Endpoint()
}

// tally is a Count in the making.
type tally struct {
	total, percent int

	mu sync.Mutex
	Count
}

// add takes what moveBy returns. The example is the least, so that it does not depend on the order.
func (t *tally) add(move string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Judged++
	if move == "" {
		return
	}
	t.Moved++
	if t.Example == "" || move < t.Example {
		t.Example = move
	}
}

// mayExceed supposes that every service which is yet to be judged moves.
func (t *tally) mayExceed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Count{Moved: t.Moved + t.total - t.Judged, Judged: t.total}.Exceeds(t.percent)
}
