package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// maxBytes keeps a transaction below the default of txn_max_req_len.
const maxBytes = 480 << 10

// transaction is the operations of several jobs. Those for a fence or a node are there once, for all that need them.
type transaction struct {
	bytes  int
	isFull bool

	jobs     []*job
	entries  []*entry
	services map[model.Key]bool
	fences   map[fence]*entry
	nodes    map[string]*entry
	// beside are those that are made at the same time, and were filled before it.
	beside []*transaction
}

// entry is an operation with the jobs that fail if it does.
type entry struct {
	operation
	jobs []*job
	// node is what it makes of its node, if it is about that.
	node *model.Node
}

func newTransaction(beside []*transaction) *transaction {
	return &transaction{services: map[model.Key]bool{}, fences: map[fence]*entry{}, nodes: map[string]*entry{}, beside: beside}
}

// mustPrecede reports whether j needs the results of t, or of one beside it.
func (t *transaction) mustPrecede(j *job) bool {
	key := j.key()
	return t.services[key] || slices.ContainsFunc(t.beside, func(other *transaction) bool { return other.services[key] || other.nodes[key.Node] != nil })
}

func (t *transaction) isFirstAndEmpty() bool { return len(t.beside)+len(t.jobs) == 0 }

// add reports whether the job fits. want is what n must become first, or nil.
func (t *transaction) add(j *job, n *node, want *model.Node, operations []operation) bool {
	ofFence, ofNode := t.fences[j.fence], t.nodes[j.key().Node]
	if j.isAlone && len(t.jobs) > 0 || want != nil && ofNode != nil && !want.Equal(*ofNode.node) {
		return false
	}
	var added []*entry
	if ofFence == nil && j.fence != (fence{}) {
		ofFence = &entry{operation: j.fence.operation()}
		added = append(added, ofFence)
	}
	if ofNode == nil && want != nil {
		ofNode = &entry{operation: setNode(n, *want), node: want}
		added = append(added, ofNode)
	}
	for _, o := range operations {
		added = append(added, &entry{operation: o, jobs: []*job{j}})
	}
	bytes := t.bytes
	for _, e := range added {
		bytes += len(e.body) + 1
	}
	if len(t.entries)+len(added) > consulapi.MaxOps || bytes > maxBytes {
		t.isFull = true
		return false
	}

	if ofFence != nil {
		t.fences[j.fence], ofFence.jobs = ofFence, append(ofFence.jobs, j)
	}
	if want != nil {
		t.nodes[j.key().Node], ofNode.jobs = ofNode, append(ofNode.jobs, j)
	}
	t.jobs, t.entries, t.bytes, t.isFull = append(t.jobs, j), append(t.entries, added...), bytes, j.isAlone
	t.services[j.key()] = true
	return true
}

// transact ends the jobs of t, but for those that only the failure of others has kept from being written.
func (p *Provider) transact(ctx context.Context, t *transaction) (again []*job) {
	faults, err := p.send(ctx, t)
	for _, j := range t.jobs {
		switch {
		case errors.Is(err, model.ErrRefused) && len(t.jobs) > 1:
			j.isAlone, again = true, append(again, j)
		case err != nil:
			j.done <- err
		case len(faults) > 0 && faults[j] == nil:
			again = append(again, j)
		default:
			j.done <- faults[j]
		}
	}
	return again
}

// send makes a transaction, and takes in its results. With faults, which are by job, none of it was applied.
func (p *Provider) send(ctx context.Context, t *transaction) (faults map[*job]error, err error) {
	if len(t.entries) == 0 {
		return nil, nil
	}
	defer func() {
		for _, j := range t.jobs {
			if err != nil || faults[j] != nil {
				p.markStale(j.node)
			}
		}
	}()
	var bodies []json.RawMessage
	for _, e := range t.entries {
		bodies = append(bodies, e.body)
	}
	results, failures, err := consulapi.Transact[result](ctx, p.client, consulapi.Leader, bodies)
	if err != nil || len(failures) > 0 {
		return t.blame(failures), err
	}
	return nil, p.takeResults(t, results)
}

// blame gives each job its first error, of which the later ones follow.
func (t *transaction) blame(failures []consulapi.Failure) map[*job]error {
	faults := map[*job]error{}
	for _, failed := range slices.Backward(failures) {
		e, err := t.entries[failed.OpIndex], refusal(failed.What)
		if e.kind == onFence {
			err = fmt.Errorf("%w: this process no longer leads: %s", model.ErrUnavailable, failed.What)
		}
		for _, j := range e.jobs {
			faults[j] = err
		}
	}
	return faults
}

// takeResults leaves it to a reading if Consul has left out a result, as it does with what the token cannot read.
func (p *Provider) takeResults(t *transaction, results []result) error {
	expected := 0
	for _, e := range t.entries {
		if e.deletes == nil {
			expected++
		}
	}
	if len(results) != expected {
		for _, j := range t.jobs {
			p.markStale(j.node)
		}
		return nil
	}
	var errs []error
	for _, e := range t.entries {
		var r result
		if e.deletes == nil {
			r, results = results[0], results[1:]
		}
		p.change(e.jobs[0].node, func(n *node) { errs = append(errs, p.apply(n, e.operation, r)) })
	}
	return errors.Join(errs...)
}
