package hooks

import (
	"context"
	"crypto/sha256"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/overrun"
)

// probe is a [model.Probe] with its patterns compiled.
type probe struct {
	model.Probe
	names *regexp.Regexp
}

func compileProbe(p model.Probe) (probe, error) {
	if err := p.Validate(); err != nil {
		return probe{}, err
	}
	names, err := CompilePatterns(p.Services)
	return probe{p, names}, err
}

// Probes returns those that the chain was given.
func (c *Chain) Probes() (all []model.Probe) {
	for _, p := range c.probes {
		all = append(all, p.Probe)
	}
	return all
}

// ProbesOf returns the probes that cover a submitted service, filled in. Of two with one name, the first applies.
// A proxy has none, though its name often matches: it would answer for another service.
func (c *Chain) ProbesOf(req model.Request) (probes []model.Probe) {
	for _, p := range c.probes {
		if p.names.MatchString(req.Service.Name) && req.Service.Kind != "connect-proxy" && indexOf(probes, p.Name) < 0 {
			probes = append(probes, p.For(req.Service.WithDefaults(), req.Environment.Node))
		}
	}
	return probes
}

func indexOf(probes []model.Probe, name string) int {
	return slices.IndexFunc(probes, func(p model.Probe) bool { return p.Name == name })
}

// resultsFor returns those of the results that are about the service's probes. A test may also make one up for a probe that the chain lacks.
func (c *Chain) resultsFor(probes []model.Probe, given model.ProbeResults) model.ProbeResults {
	results := model.ProbeResults{}
	for name, result := range given {
		i := indexOf(probes, name)
		isMadeUp := result.Target == ""
		if i >= 0 && (isMadeUp || result.Target == model.AnyTarget || result.Target == probes[i].Target()) || isMadeUp && indexOf(c.Probes(), name) < 0 {
			if result.Target == model.AnyTarget && probes[i].Refusal != "" { // a preview knows this result without a run
				result = model.ProbeResult{Error: probes[i].Refusal, Target: result.Target}
			}
			results[name] = result
		}
	}
	return results
}

// runWithProbes admits a request without its results, which tells whether the service is probed, and then with them.
func (a *admission) runWithProbes(ctx context.Context, req model.Request) *admission {
	probes := a.chain.ProbesOf(req)
	given := req.Probes
	req.Probes = nil
	unprobed := a.run(ctx, req)
	unprobed.decision.IsCovered = len(probes) > 0
	if unprobed.decision.Verdict != model.Allow || len(probes)+len(given) == 0 {
		return unprobed
	}

	judged := unprobed
	if req.Probes = a.chain.resultsFor(probes, given); len(req.Probes) > 0 {
		judged = a.run(ctx, req)
		judged.requireOnlyLabels(unprobed.decision)
		for i, claim := range judged.decision.Claims {
			judged.decision.Claims[i].FollowsProbe = !slices.Contains(unprobed.decision.Claims, claim)
		}
	}
	if len(probes) > 0 {
		judged.decision.IsCovered = true
		judged.decision.Probing = &model.Probing{
			Probes: probes, Results: req.Probes, Unprobed: unprobed.decision.Service, Edits: judged.edits, Reads: a.chain.probeReads(),
			Calls: judged.repeatableCalls(),
		}
	}
	return judged
}

// requireOnlyLabels fails a decision in which results have changed anything else, and takes that back.
func (a *admission) requireOnlyLabels(unprobed model.Decision) {
	d := &a.decision
	relabelled := unprobed.Service.WithLabelsOf(d.Service)
	beyond := model.Diff(relabelled, d.Service)
	d.Service = relabelled
	if len(beyond) == 0 || slices.ContainsFunc(d.Errors, func(m model.Message) bool { return m.Hook != "" }) {
		return
	}
	text := "the result of a probe may change only tags, meta and weights, and it changes " + a.hideOutput(beyond[0].Path)
	for _, change := range slices.Concat(d.Changes, unprobed.Changes) {
		isSame := func(other model.Change) bool { return reflect.DeepEqual(change, other) }
		if !change.IsToLabels() && slices.ContainsFunc(d.Changes, isSame) != slices.ContainsFunc(unprobed.Changes, isSame) {
			text += " (through " + change.Hook + ")"
			break
		}
	}
	d.Changes = slices.DeleteFunc(d.Changes, func(c model.Change) bool { return !c.IsToLabels() })
	d.Verdict, d.Errors = model.Error, []model.Message{{Message: text}}
}

// EditsOf implements [model.Editor].
func (c *Chain) EditsOf(ctx context.Context, req model.Request) string {
	req.Probes = c.resultsFor(c.ProbesOf(req), req.Probes)
	return overrun.Do(func(job *overrun.Job) string {
		a := &admission{chain: c, job: job, now: time.Now(), request: req}
		submitted := req.Service.WithDefaults()
		a.secrets.learn(submitted)
		if req.Earlier != nil && a.getsSameAnswers(ctx, *req.Earlier) {
			return req.Earlier.Probing.Edits
		}
		a.chooseHooks(submitted.Name)
		a.mutateAll(ctx, NewInput(req), submitted)
		return a.edits
	})
}

// noteEdits keeps a digest of all that the mutate phase hands on. The words of an error are no part of it, since they may quote a result.
func (a *admission) noteEdits(subjects []*subject) {
	sum := sha256.New()
	_, _ = fmt.Fprintln(sum, a.chain.digest)
	for _, s := range subjects {
		sum.Write(jsontree.Raw(s.in.Service))
		for _, h := range a.hooks {
			if preview := s.previews[h.Name]; preview != nil {
				_, _ = fmt.Fprintf(sum, "%q %s", h.Name, jsontree.Raw(preview.Service))
			}
		}
	}
	for _, step := range a.failures {
		_, _ = fmt.Fprintf(sum, "%q", step.Hook)
	}
	a.edits = fmt.Sprintf("%.16x", sum.Sum(nil))
}
