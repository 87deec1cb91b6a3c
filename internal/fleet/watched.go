package fleet

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/preview"
)

// Watched is a running instance that a release rewrites, under the name that it has afterwards.
type Watched struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace,omitempty"`
	ID        string `json:"id"`
	// Node is empty for the member's own.
	Node string `json:"node,omitempty"`
	// Untried is set while the release changes how the instance is reached or checked, and the old version is
	// still registered. It is the [reachOf] that version.
	Untried string `json:"untried,omitempty"`
	// AwaitsLabels is set if Untried is instead the digest of the hooks before the release: the member has yet
	// to bring the labels up to date, after the first result of a new or changed probe, or in a client's place.
	AwaitsLabels bool `json:"awaits_labels,omitempty"`
	// Queued is set if an untried instance waits for its member, which has yet to write it, and not for a client.
	Queued bool `json:"queued,omitempty"`
	// Gone is set if an instance was removed untried, and no other has taken its place.
	Gone bool `json:"gone,omitempty"`
	// Replaces is the ID of the untried instance whose place this one has taken, as a new allocation of Nomad does.
	Replaces string `json:"replaces,omitempty"`
	// Unchecked is set if the release changes how the instance is reached, and it has no check that could tell of harm.
	Unchecked bool `json:"unchecked,omitempty"`
}

func (w Watched) key() model.Key { return model.NewKey(w.Node, w.Namespace, w.ID) }

func (w Watched) serviceKey() model.Key { return model.NewKey("", w.Namespace, w.Service) }

func byNodeAndID(a, b Watched) int {
	return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.ID, b.ID))
}

func (w Watched) String() string {
	return audit.Instance{Node: w.Node, ID: w.ID, Namespace: w.Namespace}.String()
}

// watched returns a copy of both lists.
func (e Effects) watched() []Watched { return slices.Concat(e.Healthy, e.OtherWatched) }

// watch notes a running service that is rewritten, and its sidecar.
func (e *Effects) watch(d preview.Difference, node string, awaitsResult bool) {
	after := d.After.Service
	w := Watched{Service: after.Name, Namespace: after.ScopedID().Namespace, ID: after.ID, Node: node}
	if reach := reachOf(d.Node, after); reach != reachOf(d.Node, d.Before.Service) {
		e.FailsWithinMS = max(e.FailsWithinMS, failsWithin(after).Milliseconds())
		w.Unchecked = len(after.AllChecks()) == 0
		// A service whose writes fail already does not follow any release.
		if d.Written != nil && d.State != model.StateFailing && reachOf(d.Node, *d.Written) != reach {
			w.Untried = reachOf(d.Node, *d.Written)
		}
	}
	// A service whose labels cannot be written already does not follow any release either.
	if w.Untried == "" && hasItsLabels(d.Submission) && (awaitsResult || d.UpdatesLabels) {
		w.Untried, w.AwaitsLabels = d.Before.Hooks, true
	}
	if d.Healthy {
		e.Healthy = append(e.Healthy, w)
	} else {
		e.OtherWatched = append(e.OtherWatched, w)
	}
	if sidecar := after.Sidecar(); sidecar != nil && d.Before.Service.Sidecar() != nil {
		w.Service, w.ID = sidecar.Name, sidecar.ID
		e.OtherWatched = append(e.OtherWatched, w)
	}
}

// reachOf is a digest of an instance without its labels. It covers the name, the addresses, the checks and the sidecar.
func reachOf(node string, s model.Service) string {
	encoded, _ := json.Marshal(withoutLabels(s)) // it was decoded from JSON, or checked by the hooks
	sum := sha256.Sum256(append(encoded, NodeKey(node).Node...))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// withoutLabels leaves out what no check can notice, so that watching it would prove nothing.
func withoutLabels(s model.Service) model.Service {
	s.Tags, s.Meta, s.Weights, s.EnableTagOverride = nil, nil, nil, false
	s.Checks = append([]model.Check{}, s.Checks...)
	for i := range s.Checks {
		s.Checks[i].Name, s.Checks[i].Notes, s.Checks[i].Status = "", "", ""
	}
	if sidecar := s.Sidecar(); sidecar != nil {
		s = s.WithSidecar(new(withoutLabels(*sidecar)))
	}
	return s
}

// usualCheckTimeout is Consul's for a check that sets none.
const usualCheckTimeout = 10 * time.Second

// failsWithin is how long the slowest probe of a service may take to turn critical, if its target does not answer.
func failsWithin(s model.Service) (longest time.Duration) {
	for _, c := range s.AllChecks() {
		interval, _ := time.ParseDuration(c.Interval) // one without is no probe
		timeout, _ := time.ParseDuration(c.Timeout)
		if interval > 0 {
			longest = max(longest, time.Duration(max(1, c.FailuresBeforeCritical))*(interval+cmp.Or(timeout, usualCheckTimeout)))
		}
	}
	return longest
}
