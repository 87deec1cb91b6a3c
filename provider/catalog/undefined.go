package catalog

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/probe"
)

// Nothing may pass that nobody probes. The catalog holds no definitions, so a check outlives its own when a file is
// deleted, broken or denied across a restart. The leader then asks the other processes. If none has the definition,
// the service's port tells a dead endpoint from one that should stay in DNS.

const noDefinition = "no running process has the definition of this check"

// findUndefined gives the leader a runner for each check of its source that it has no definition of. It is called under the lock.
func (p *Provider) findUndefined(s *source) {
	t := s.term
	if t == nil || p.opts.ESM || t.searchedAt == p.tick {
		return
	}
	t.searchedAt = p.tick
	before := t.undefined
	t.undefined = map[question]*runner{}
	for _, n := range p.nodes {
		for _, c := range n.checks {
			start := strings.LastIndex(c.Notes, marks.FingerprintStart)
			if owner, source := n.services[c.owner()].Service.Owner(); start < 0 || owner != s.owner || source != s.name {
				continue
			}
			service, fingerprint := model.NewKey(n.Name, c.Namespace, c.ServiceID), c.Notes[start:]
			q := questionOf(service, fingerprint)
			if s.definitions[q].check != nil || marks.CheckType(c.Notes) == "" {
				continue
			}
			r := before[q]
			delete(before, q)
			if r == nil {
				interval := (p.opts.Grace / 4).String()
				check := &model.Check{ID: c.ID, Type: model.CheckType(marks.CheckType(c.Notes)), Interval: interval, Timeout: interval, FailuresBeforeCritical: 3}
				r = &runner{source: s, service: service, check: check, fingerprint: fingerprint, question: q, isUndefined: true, began: time.Now()}
				p.schedule(t, r, 0)
			}
			t.undefined[q] = r
		}
	}
	for _, r := range before {
		stop(t, r)
	}
}

// standIn returns the result of an undefined check that no other process can probe either. It is never passing, and
// never better than the status, since an open port does not show that a failure is over. Only a port
// that fails makes it critical: a fault in a file says nothing of the endpoint.
func (p *Provider) standIn(t *term, r *runner) (result model.Health, output string, isDecided bool) {
	if time.Since(r.began) < p.opts.Grace*3/2 { // after the grace, a leader that has waited removes or rewrites the check
		return "", "", false
	}
	var target string
	var best model.Health
	p.locked(func() {
		n := p.node(r.service.Node)
		service, have, isOurs := r.find(n)
		isDecided = isOurs && r.source.files.unjudged == 0 && r.source.definitions[r.question].check == nil
		r.isStoodIn = isDecided
		best = model.Warning
		if have.Status == model.Critical {
			best = model.Critical
		}
		if isDecided && service.Port != 0 {
			target = net.JoinHostPort(cmp.Or(service.Address, n.Address), strconv.Itoa(service.Port))
		}
	})
	if target == "" {
		return best, noDefinition + ", and the service has no port to try", isDecided
	}
	result, output = probe.Prober{TLS: p.opts.ProbeTLS}.Run(t.ctx, model.Check{Type: model.CheckTCP, TCP: target, Timeout: r.check.Timeout})
	if result == model.Passing {
		return best, noDefinition + ", and the service's port is open", true
	}
	return model.Critical, noDefinition + ", and the service's port fails: " + output, true
}

// undefinedErr is called under the lock.
func (t *term) undefinedErr() error {
	var runners []*runner
	for _, r := range t.undefined {
		if r.isStoodIn {
			runners = append(runners, r)
		}
	}
	if len(runners) == 0 {
		return nil
	}
	return fmt.Errorf("no running process has the definition of %s%s. It cannot pass until its service is declared and allowed again",
		slices.MinFunc(runners, compareRunners), andMore(runners))
}
