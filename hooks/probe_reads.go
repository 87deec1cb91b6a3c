package hooks

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// A ProbeReader is a [Mutator] that knows on which parts of the results of probes its answer can depend.
// Any other is asked again whenever anything in a result changes, even a timestamp.
type ProbeReader interface {
	ProbePaths() []model.ProbePath
}

// probeReads is [model.Probing.Reads].
func (c *Chain) probeReads() []model.ProbePath {
	var paths []model.ProbePath
	for _, h := range c.hooks {
		own := h.probeReads()
		if own == nil {
			return nil
		}
		paths = append(paths, own...)
	}
	return append(paths, readsNothing...)
}

// readsNothing is not nil, which stands for all.
var readsNothing = []model.ProbePath{{Keys: []string{"code"}}}

func (h Hook) probeReads() []model.ProbePath {
	if reader, knows := h.Mutator.(ProbeReader); knows && len(reader.ProbePaths()) > 0 {
		return reader.ProbePaths()
	} else if knows || h.Mutator == nil {
		return readsNothing
	}
	return nil
}

// noteCall keeps an answer that may rest on results, for [admission.getsSameAnswers].
func (a *admission) noteCall(h Hook, in *Input, m Mutation) {
	if reader, knows := h.Mutator.(ProbeReader); len(in.Probes) > 0 && (!knows || len(reader.ProbePaths()) > 0) {
		a.probedCalls = append(a.probedCalls, model.ProbedCall{Hook: h.Name, Service: in.Service, Answer: digestOfAnswer(m)})
	}
}

// digestOfAnswer is zero for a Go hook's patch that JSON cannot express, which is no answer.
func digestOfAnswer(m Mutation) (digest [sha256.Size]byte) {
	defer func() { _ = recover() }() // it may bring its own MarshalJSON
	if text, err := json.Marshal(m); err == nil {
		digest = sha256.Sum256(text)
	}
	return digest
}

// repeatableCalls is [model.Probing.Calls]. A failure or a dry run leaves calls off the record.
func (a *admission) repeatableCalls() []model.ProbedCall {
	if len(a.failures) > 0 || len(a.decision.Errors) > 0 || slices.ContainsFunc(a.hooks, func(h Hook) bool { return h.Mode == DryRun && h.Mutator != nil }) {
		return nil
	}
	return a.probedCalls
}

// getsSameAnswers asks again only the hooks for which the results differ from those of an earlier decision.
// If each answers as it did, so would every other, and no edit need be made to find that out.
func (a *admission) getsSameAnswers(ctx context.Context, earlier model.Decision) bool {
	if earlier.Probing == nil || len(earlier.Probing.Calls) == 0 || earlier.Hooks != a.chain.digest {
		return false
	}
	in := NewInput(a.request)
	in.Previous = nil
	for _, before := range earlier.Probing.Calls {
		h := a.chain.hooks[slices.IndexFunc(a.chain.hooks, func(h Hook) bool { return h.Name == before.Hook })]
		if in.Probes.EqualAt(h.probeReads(), earlier.Probing.Results) {
			continue
		}
		m, step := call(ctx, a, h, in.with(before.Service), h.Mutator.Mutate)
		if step.Err != nil || digestOfAnswer(m) != before.Answer {
			return false
		}
		step.Phase = Mutate
		a.record(&subject{}, step)
	}
	return true
}
