//go:build linux

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// settle heals every fault and applies a release, as the manual says to after damage. One member misses that, and
// starts late. It then demands convergence and rest.
func (f *fleet) settle() {
	f.healAll()
	f.kill(f.publisher)
	for _, e := range f.externals { // a leader keeps what it has never seen declared, if that is newer than its files
		e.withdrawn = false
		f.saveExternal(e)
	}
	var menders []func()
	for _, n := range f.daemons() {
		mend := f.agentMender(n.agent)
		menders = append(menders, func() { mend(n.token) })
	}
	folder := f.nextRelease("")
	late, bringBack := pick(f, f.members...), func() {}
	if f.round > 0 {
		bringBack = f.keepDown(late)
	}
	applyWithout := func() error {
		err := f.apply(folder)
		if err == nil && late.isKeptDown {
			f.write(late.name+"/services/newcomer.hcl", fmt.Sprintf(`service { name = %q }`, newcomerPrefix+f.releaseName()))
			bringBack()
		}
		return err
	}
	for _, stage := range []func() error{applyWithout, f.converged} {
		err := f.await(func() error {
			f.afterStep()
			for _, mend := range menders {
				mend()
			}
			return stage()
		})
		if errors.Is(err, errPastGrace) {
			f.violate(graceEnds, "%s", err)
		} else if err != nil {
			f.violate(converges, "%s", err)
		}
	}
	f.wantRest()
	f.saveSnapshot()
}

// newcomerPrefix and a release name a service that a member has been given while it missed that release.
const newcomerPrefix = "after-"

// judgeNewcomer demands that the first registration of such a service is by that release.
func (f *fleet) judgeNewcomer(m *node, sent api.AgentServiceRegistration) {
	missed, isNewcomer := strings.CutPrefix(sent.Name, newcomerPrefix)
	var isFirst bool
	f.locked(func() {
		if isFirst = isNewcomer && !f.newcomers[missed]; isFirst {
			f.newcomers[missed] = true
		}
	})
	if isFirst && !slices.Contains(sent.Tags, missed) {
		f.violate(catchesUp, "%s has sent %s with the tags %q", m.name, sent.Name, sent.Tags)
	}
}

func (f *fleet) apply(folder string) error {
	f.endSession(f.publisher, publisherLock)
	d := f.startPublisher("apply", folder, "--stages=100", "--watch=0s", "--timeout=10s", "--skip-silent")
	if <-d.exited; !d.ProcessState.Success() {
		<-f.startPublisher("rollback", "--timeout=1s").exited // of a roll-out that was left half done
		return fmt.Errorf("fleet apply: %s", d.ProcessState)
	}
	pair, _, err := f.root(f.publisher).KV().Get(pointerKey, nil)
	if pair == nil {
		return errors.Join(errors.New("there is no pointer"), err)
	}
	f.oldPointer = pair.Value
	return nil
}

// converged holds the agents, the claims in KV and the catalog to the wishes.
func (f *fleet) converged() error {
	for _, m := range f.members {
		s, _, err := f.root(m).Agent().Service("lasting", nil)
		if err != nil || !slices.Equal(s.Tags, []string{f.releaseName()}) {
			return errors.Join(fmt.Errorf("%s does not run %s: %+v", m.name, f.releaseName(), s), err)
		}
	}
	registered, err := f.registered()
	if err != nil {
		return err
	}
	holders := holdersOf(registered)
	var errs []error
	for _, a := range f.apps {
		s := registered[a.id]
		isCurrent := s != nil && s.Meta["version"] == fmt.Sprint(a.version) && (a.way == directly || slices.Equal(s.Tags, []string{f.releaseName()}))
		hasLost := a.way != directly && slices.ContainsFunc(holders[a.port], func(name string) bool { return name != a.name })
		if a.withdrawn && s == nil || !a.withdrawn && (isCurrent || hasLost && !a.unanswered) {
			continue
		}
		if a.way != byFile {
			f.submit(a)
		}
		errs = append(errs, fmt.Errorf("%s on %s should be version %d (withdrawn %t), and is %+v", a.id, a.member.name, a.version, a.withdrawn, s))
	}
	return errors.Join(append(errs, f.syncCatalog(), f.compareClaims(holders), f.compareExternals())...)
}

func (f *fleet) compareExternals() error {
	health := api.HealthPassing
	if f.isEndpointDown.Load() {
		health = api.HealthCritical
	}
	for _, e := range f.externals {
		found, _, err := f.root(f.publisher).Health().Service(e.id, "", false, nil)
		if err != nil || len(found) != 1 {
			return errors.Join(fmt.Errorf("%s has %d instances", e.id, len(found)), err)
		}
		if got := found[0]; got.Service.Port != e.port || len(got.Checks) != 1 || got.Checks[0].Status != health {
			return fmt.Errorf("%s should be %s with the port %d, and is %s with %d", e.id, health, e.port, got.Checks.AggregatedStatus(), got.Service.Port)
		}
	}
	return nil
}

// wantRest demands some resyncs with no write but heartbeats. Elections and retries may go on for a while before that.
func (f *fleet) wantRest() {
	writes := func() (n int) {
		f.locked(func() { n = f.counts.writes })
		return n
	}
	err := f.await(func() error {
		f.afterStep()
		before := writes()
		f.members[0].proxy.AwaitResyncs(f, shortRest/2)
		if n := writes() - before; n > 0 {
			return fmt.Errorf("%d writes in %d resyncs", n, shortRest/2)
		}
		return nil
	})
	if err != nil {
		f.violate(rests, "%s", err)
	}
}
