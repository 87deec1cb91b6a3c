package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
)

// Each seed fixes the edits and the faults; the scheduler still varies their interleaving.
func TestConvergesAndTouchesOnlyItsOwn(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inVirtualTime(t, func(r *rig) { newChaos(r, seed).run() })
		})
	}
}

type chaos struct {
	*rig
	edits *rand.Rand

	mu     sync.Mutex
	faults *rand.Rand
	// declared is each source's services; withdrawn is when an ID was last not among them.
	declared  map[string]map[string]model.Service
	withdrawn map[string]time.Time
}

var (
	sourceNames = []string{"files", "other"}
	serviceIDs  = []string{"a", "b", "c", "d", "plain", "theirs"}
)

func newChaos(r *rig, seed uint64) *chaos {
	r.opts.Admitter = byTag
	r.restart()
	return &chaos{
		rig: r, edits: rand.New(rand.NewPCG(seed, 1)), faults: rand.New(rand.NewPCG(seed, 2)),
		declared: map[string]map[string]model.Service{"files": {}, "other": {}}, withdrawn: map[string]time.Time{},
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func (c *chaos) run() {
	c.agent.Put(service("plain", "foreign"))
	c.agent.Put(marked(service("theirs"), "someone", "files"))
	foreign := func() []any {
		plain, checks, _ := c.agent.Service("plain")
		return []any{plain, checks, c.held("theirs")}
	}
	before := foreign()
	c.restart()
	c.agent.SetFault(c.fault)
	for range 60 {
		c.step()
		c.pass(pick(c.edits, 0, 50*time.Millisecond, time.Second, 12*time.Second))
		for _, id := range serviceIDs {
			if tags := c.held(id).Tags; slices.Contains(tags, "deny") || slices.Contains(tags, "error") {
				c.Fatalf("%s was registered with %q", id, tags)
			}
		}
	}

	c.agent.SetFault(nil)
	c.publishAll()
	c.pass(5 * time.Minute)
	c.agent.Calls()
	c.pass(time.Minute)
	c.wantWrites()
	c.wantConverged()
	if after := foreign(); !reflect.DeepEqual(before, after) {
		c.Errorf("foreign services changed from %+v to %+v", before, after)
	}
}

// fault delays calls and fails them before or after they apply. It also checks each write.
func (c *chaos) fault(_ context.Context, call string, apply func() error) error {
	c.mu.Lock()
	delay, outcome := pick(c.faults, 0, 0, 20*time.Millisecond, 3*time.Second), c.faults.IntN(12)
	verb, id, _ := strings.Cut(call, " ")
	if providertest.IsWrite(call) && (strings.HasPrefix(id, "plain") || strings.HasPrefix(id, "theirs") || strings.HasPrefix(id, "foreign")) {
		c.Errorf("%s touches what is not ours", call)
	}
	if _, source := c.held(id).Owner(); verb == "deregister" && c.declared[source][id].Name != "" && time.Since(c.withdrawn[id]) > 20*time.Second {
		c.Errorf("%s removes a service that is wanted", call)
	}
	c.mu.Unlock()

	time.Sleep(delay)
	switch outcome {
	case 0:
		return model.ErrUnavailable
	case 1:
		return model.ErrRefused
	case 2:
		return errors.New("timeout")
	case 3:
		return errors.Join(apply(), errors.New("500"))
	}
	return apply()
}

func (c *chaos) step() {
	source, id := pick(c.edits, sourceNames...), pick(c.edits, serviceIDs...)
	ours := pick(c.edits, serviceIDs[:4]...)
	switch c.edits.IntN(10) {
	case 0, 1, 2, 3:
		c.edit(source, id, c.randomService(id))
	case 4:
		c.edit(source, id, model.Service{})
	case 5:
		c.publish(source, model.Snapshot{Partial: true})
	case 6:
		c.agent.Remove(ours)
	case 7:
		c.agent.RemoveCheck(ours + "-1")
	case 8:
		if s, _, ok := c.agent.Service(ours); ok {
			c.agent.Put(withTags(s, "drift"))
			c.agent.PutCheck(ours, model.Check{ID: "foreign-on-" + ours})
		}
	case 9:
		c.restart()
		c.publishAll()
	}
}

func (c *chaos) randomService(id string) model.Service {
	s := withTags(service(id), pick(c.edits, "v1", "v2", "v3", "v4", "deny", "error", "reject"))
	for _, checkID := range []string{id + "-1", id + "-2", "shared", "foreign"} {
		if c.edits.IntN(len(checkID)) == 0 {
			s.Checks = append(s.Checks, pick(c.edits, model.Check{ID: checkID, TTL: "10s"}, model.Check{ID: checkID, TCP: "a:1", Interval: "10s"}))
		}
	}
	if c.edits.IntN(4) == 0 {
		s = s.WithSidecar(&model.Service{})
	}
	return s
}

func (c *chaos) edit(source, id string, s model.Service) {
	c.mu.Lock()
	if c.declared[source][id].Name == "" || s.Name == "" {
		c.withdrawn[id] = time.Now()
	}
	c.declared[source][id] = s
	c.mu.Unlock()
	c.publishSource(source)
}

func (c *chaos) publishSource(source string) {
	var services []model.Service
	for _, id := range serviceIDs {
		if s := c.declared[source][id]; s.Name != "" {
			services = append(services, s)
		}
	}
	c.publish(source, providertest.Snapshot(services...))
}

func (c *chaos) publishAll() {
	for _, source := range sourceNames {
		c.publishSource(source)
	}
}

func (c *chaos) wantConverged() {
	for _, id := range serviceIDs[:4] {
		held, checks, registered := c.agent.Service(id)
		statuses := c.Status(id)
		if registered && c.declared["files"][id].Name+c.declared["other"][id].Name == "" {
			c.Errorf("%s is withdrawn and still registered", id)
		}
		for _, status := range statuses {
			refused := status.Decision.Verdict != model.Allow || len(status.Decision.RejectedChecks) > 0
			contested := len(statuses) > 1 || strings.Contains(status.Reason, `"shared"`) || strings.Contains(status.Reason, `"foreign"`)
			if status.State != model.StateSynced {
				if !refused && (status.State != model.StateConflict || !contested) {
					c.Errorf("%s is %s for no reason: %s", id, status.State, status.Reason)
				}
				continue
			}
			want := status.Decision.Service
			var wantChecks, gotChecks []string
			for _, check := range want.Checks {
				wantChecks = append(wantChecks, check.ID+" "+string(check.Type))
			}
			for _, check := range checks {
				if !strings.HasPrefix(check.ID, "foreign") {
					gotChecks = append(gotChecks, check.ID+" "+string(check.Type))
				}
			}
			_, _, hasSidecar := c.agent.Service(id + "-sidecar-proxy")
			if !slices.Equal(held.Tags, want.Tags) || !slices.Equal(gotChecks, wantChecks) || hasSidecar != (want.Sidecar() != nil) {
				c.Errorf("%s is synced, but the agent has %+v with %q, not %+v", id, held, gotChecks, want)
			}
		}
	}
}
