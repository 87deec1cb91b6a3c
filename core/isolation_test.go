package core_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/providertest"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func numbered(n int, prefix string) (services []model.Service) {
	for i := range n {
		services = append(services, service(fmt.Sprint(prefix, i)))
	}
	return services
}

func TestSlowDecisionsDelayANewServiceByOneTimeout(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(providertest.AdmitFunc(func(req model.Request) model.Decision {
			if req.Service.ID == "web" {
				return byTag(req)
			}
			time.Sleep(time.Second)
			return model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "test", Message: "timeout"}}}
		}))
		slow := numbered(600, "slow")
		r.declare(slow...)
		r.declare(append(slow, service("web"))...)
		r.pass(time.Second)
		r.wantIDs("web")
	})
}

func TestAStalledObserverOrLogStopsNothingElse(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		reader, writer := io.Pipe()
		release := make(chan struct{})
		r.opts.Logger = hclog.New(&hclog.LoggerOptions{Output: writer})
		r.opts.Observers = []model.Observer{{Decision: func(model.SourceInfo, model.Decision) { <-release }}}
		r.opts.Sources = files(service("web"), service("db"))
		r.restart()
		r.agent.Remove("web")
		r.pass(time.Minute)
		r.wantIDs("db web")
		r.wantState("web", model.StateSynced, "")
		r.stop()
		close(release)
		testenv.Must(r, reader.Close())
	})
}

type lockedBuffer struct {
	sync.Mutex
	bytes.Buffer
}

func TestTwoEnginesWithOneOwnerAndSourceBackOffAndSayWhy(t *testing.T) {
	for name, theirs := range map[string]model.Service{
		"other services": service("db"),
		"other checks":   service("web", "b"),
		"other tags":     withTags(service("web", "a"), "theirs"),
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(r *rig) {
				var log lockedBuffer
				r.opts.Resync, r.opts.Logger = time.Second, hclog.New(&hclog.LoggerOptions{Output: &log.Buffer, Mutex: &log})
				r.restart()
				rival := &rig{T: r.T, agent: r.agent, opts: r.opts, stop: func() {}}
				rival.restart()
				r.declare(service("web", "a"))
				rival.declare(theirs)
				r.pass(10 * time.Minute)
				rival.stop()
				r.stop()
				if writes := r.agent.Writes(); len(writes) > 30 {
					r.Errorf("%d writes in ten minutes: %q", len(writes), writes)
				}
				testenv.WantText(r, log.String(), `[WARN]  service conflict`, `another registrar on this agent may have the owner \"default\" and the source \"files\"`)
			})
		})
	}
}

// Allocations stand for work here, since they do not depend on the machine's load.
func TestTenTimesTheTroubleCostsAboutTenTimesAsMuch(t *testing.T) {
	for name, trouble := range map[string]func(r *rig, n int){
		"conflicts": func(r *rig, n int) {
			services := numbered(n, "taken")
			for _, s := range services {
				r.agent.Put(s)
			}
			r.restart()
			r.declare(services...)
			r.SetAdmitter(byTag)
		},
		"rivals for one check": func(r *rig, n int) {
			services := numbered(n, "rival")
			for i := range services {
				services[i].Checks = service("", "shared").Checks
			}
			r.declare(services...)
		},
		"checks": func(r *rig, n int) {
			var ids []string
			for i := range n {
				ids = append(ids, fmt.Sprint("Check", i))
			}
			r.declare(service("web", ids...))
			r.declare(service("web", slices.Clone(ids[n/2:])...))
		},
	} {
		cost := func(n int) float64 {
			return testing.AllocsPerRun(1, func() { inVirtualTime(t, func(r *rig) { trouble(r, n); r.pass(15 * time.Second) }) })
		}
		if ratio := cost(1000) / cost(100); ratio > 17 {
			t.Errorf("ten times the %s cost %.0f times as much", name, ratio)
		}
	}
}

func BenchmarkTenTimesTheBrokenFiles(b *testing.B) {
	cost := func(n int) time.Duration {
		engine, err := core.NewEngine(core.Options{Providers: map[string]model.Provider{core.DefaultProvider: providertest.NewFake()}})
		testenv.Must(b, err)
		var broken model.Snapshot
		for i := range n {
			broken.Problems = append(broken.Problems, model.Problem{Origin: fmt.Sprint(i, ".hcl"), Message: strings.Repeat("x", 40)})
		}
		started := time.Now()
		for range 200 {
			testenv.Must(b, engine.Publish(model.SourceInfo{Name: "files"}, broken))
		}
		return time.Since(started)
	}
	for b.Loop() {
		b.ReportMetric(float64(cost(5000))/float64(cost(500)), "x-cost")
	}
}

func TestApplyReadsBeforeEachWrite(t *testing.T) {
	for name, declared := range map[string][]model.Service{"withdrawn": nil, "changed": {withTags(service("web"), "v2")}, "new": {service("web")}} {
		agent := providertest.NewFake()
		if name != "new" {
			providertest.Apply(t, agent, core.Options{}, service("web"))
		}
		agent.Put(service("bystander"))
		agent.Calls()
		agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if call == "list" {
				defer agent.Put(marked(service("web"), "other", "files"))
			}
			return apply()
		})
		providertest.Apply(t, agent, core.Options{}, declared...)
		if writes := agent.Writes(); len(writes) > 0 {
			t.Errorf("a %s ID that another owner took after the listing got %q", name, writes)
		}
	}
}

func TestAMoveOutOfAFailingProviderBacksOff(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		next := providertest.NewFake()
		r.opts.Providers["next"] = next
		r.restart()
		r.given(service("web", "c"))
		r.agent.SetFault(func(_ context.Context, call string, apply func() error) error {
			if strings.HasPrefix(call, "deregister") {
				return errors.New("500")
			}
			return apply()
		})
		s := providertest.Snapshot(service("web", "c"))
		s.Entries[0].Provider = "next"
		r.publish("files", s)
		r.pass(10 * time.Minute)
		if n, m := len(next.Writes()), len(r.agent.Writes()); n+m > 60 {
			r.Fatalf("%d registrations and %d removals in 10 minutes", n, m)
		}
	})
}

func TestAnEditDoesNotWaitBehindTheRetriesOfOthers(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.SetAdmitter(providertest.AdmitFunc(func(req model.Request) model.Decision {
			if len(req.Service.Tags) > 0 {
				return byTag(req)
			}
			time.Sleep(time.Second)
			return model.Decision{Verdict: model.Error, Errors: []model.Message{{Hook: "test", Message: "timeout"}}}
		}))
		slow := numbered(600, "slow")
		r.declare(append(slow, service("web"))...)
		r.pass(10 * time.Minute)
		r.declare(append(slow, withTags(service("web"), "mended"))...)
		r.pass(2 * time.Second)
		r.wantIDs("web")
	})
}
