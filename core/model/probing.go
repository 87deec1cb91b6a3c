package model

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"time"
)

// ProbeResult is what hooks see of one run of a probe: an answer, or only an Error.
// Its Output and JSON must reach no log, page or store.
type ProbeResult struct {
	// Code is the HTTP status, or the exit status.
	Code int `json:"code"`
	// Output is the start of the body, or of the standard output.
	Output string `json:"output"`
	// JSON is the whole answer, if that is JSON.
	JSON json.RawMessage `json:"json,omitempty"`
	// Error is in registrar's words, and quotes no answer.
	Error string `json:"error,omitempty"`
	// Target is that of its [Probe], or [AnyTarget]. It is empty for a result that a test has made up.
	Target string `json:"-"`
}

// AnyTarget lets a result stand for whatever the probe of its name asks now.
const AnyTarget = "*"

// MarshalJSON leaves out the code and the output beside an error.
func (r ProbeResult) MarshalJSON() ([]byte, error) {
	if r.Error != "" {
		return json.Marshal(map[string]string{"error": r.Error})
	}
	type fields ProbeResult
	return json.Marshal(fields(r))
}

// ProbeResults go by the name of the probe. They are never changed in place.
type ProbeResults map[string]ProbeResult

// Equal reports whether hooks would see the same.
func (all ProbeResults) Equal(others ProbeResults) bool {
	return maps.EqualFunc(all, others, func(a, b ProbeResult) bool {
		return a.Code == b.Code && a.Output == b.Output && a.Error == b.Error && a.Target == b.Target && bytes.Equal(a.JSON, b.JSON)
	})
}

// ForPreview returns the results for a trial of other hooks, whose probes are not run.
func (all ProbeResults) ForPreview() ProbeResults {
	all = maps.Clone(all)
	for name, result := range all {
		result.Target = AnyTarget
		all[name] = result
	}
	return all
}

// Probing is the part of a decision that is about probes. It is never changed in place.
type Probing struct {
	// Probes are filled in for the service.
	Probes []Probe
	// Results are those that hooks saw.
	Results ProbeResults
	// Unprobed is the service as hooks admit it without any result.
	Unprobed Service
	// Edits is what an [Editor] says of the request.
	Edits string
	// Reads are the parts of results on which hooks can depend. nil stands for all.
	Reads []ProbePath
	// Calls are all those to hooks that may have read results, or nil if that is not known.
	Calls []ProbedCall
}

// ProbedCall is what a hook was asked to edit, and a digest of its answer.
type ProbedCall struct {
	Hook    string
	Service Service
	Answer  [sha256.Size]byte
}

// AwaitsResults reports whether a probe has not answered yet. What is registered then keeps its labels. p may be nil.
func (p *Probing) AwaitsResults() bool {
	if p == nil {
		return false
	}
	for _, probe := range p.Probes {
		if _, answered := p.Results[probe.Name]; !answered {
			return true
		}
	}
	return false
}

// An Editor is an [Admitter] that can tell cheaply whether new results of probes matter.
type Editor interface {
	// EditsOf returns a digest of what hooks would validate. Requests that differ only in
	// their Probes, and have the same digest, get the same decision.
	EditsOf(ctx context.Context, req Request) string
}

// ProbeStatus is what people may see of a probe's last result.
type ProbeStatus struct {
	Name  string
	Code  int
	Error string
	// At is when the result came, or zero before the first.
	At time.Time
	// Since is when results last began or ceased to be errors, or zero if none has been one.
	Since time.Time
}
