package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
)

// job is one write that waits for a transaction.
type job struct {
	ctx   context.Context
	fence fence
	// node is the name of the service's node.
	node    string
	service model.Key
	// draft is called under the write lock, just before the write.
	draft func(*node) (draft, error)
	// isAlone is set once a transaction with it has been refused as a whole, to find whose fault that is.
	isAlone bool
	done    chan error
}

func (j *job) key() model.Key { return model.NewKey(j.node, j.service.Namespace, j.service.ID) }

// Commit implements [model.Catalog]. Changes that arrive while transactions are in flight share the next ones.
func (p *Provider) Commit(ctx context.Context, change model.CatalogChange) error {
	j := &job{
		node: change.Node.Name, service: keyOf(change.Ref.Namespace, change.Ref.ID),
		draft: func(n *node) (draft, error) { return p.draftOf(n, change) },
	}
	if p.opts.Candidate != "" {
		var err error
		if j.fence, err = p.fenceOf(ctx, change.Source, j.key()); err != nil {
			return err
		}
	}
	return p.submit(ctx, j)
}

// submit waits until j is done. Whoever gets the write lock writes for all who wait.
func (p *Provider) submit(ctx context.Context, j *job) error {
	j.ctx, j.done = ctx, make(chan error, 1)
	p.locked(func() { p.waiting = append(p.waiting, j) })
	for {
		select {
		case err := <-j.done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case p.writeLock <- struct{}{}:
			if len(j.done) == 0 {
				p.writeNext(ctx)
			}
			<-p.writeLock
		}
	}
}

// inFlight is how many transactions writeNext makes at once. The servers then read one while they apply another.
const inFlight = 4

// writeNext makes transactions of the jobs that have waited longest.
func (p *Provider) writeNext(ctx context.Context) {
	var queue, later []*job
	p.locked(func() { queue, p.waiting = p.waiting, nil })
	var round []*transaction
	for len(queue) > 0 && len(round) < inFlight {
		t := newTransaction(round)
		for len(queue) > 0 && !t.isFull {
			j := queue[0]
			switch {
			case j.ctx.Err() != nil, p.place(ctx, t, j):
			case t.isFull:
				continue
			default:
				later = append(later, j)
			}
			queue = queue[1:]
		}
		if len(t.jobs) == 0 { // the rest must wait, or one was written by catalog/register
			break
		}
		round = append(round, t)
	}
	again := make([][]*job, len(round))
	var sending sync.WaitGroup
	for i, t := range round {
		sending.Go(func() { again[i] = p.transact(ctx, t) })
	}
	sending.Wait()
	p.locked(func() { p.waiting = slices.Concat(slices.Concat(again...), later, queue, p.waiting) })
}

// place adds a job to t or ends it. It reports false if the job must wait for another transaction.
func (p *Provider) place(ctx context.Context, t *transaction, j *job) bool {
	if t.mustPrecede(j) {
		return false
	}
	err := p.freshen(ctx, j.node)
	var n *node
	var d draft
	p.locked(func() { n = p.node(j.node) })
	if err == nil {
		d, err = j.draft(n)
	}
	if err != nil {
		j.done <- err
		return true
	}
	if d.survivesTransaction() {
		operations := d.operations()
		if len(operations) == 0 {
			j.done <- nil
			return true
		}
		if t.add(j, n, d.node, operations) {
			return true
		}
	}
	if !t.isFirstAndEmpty() {
		return false
	}
	j.done <- p.register(ctx, j) // it has what a transaction loses, or is too large for one
	t.isFull = true
	return true
}

func (p *Provider) markStale(name string) {
	p.change(name, func(n *node) { n.isStale = true })
}

// refusal words what Consul has said of one operation.
func refusal(what string) error {
	if strings.Contains(what, "index is stale") {
		return fmt.Errorf("%w, or the token cannot read all of the node: %s", model.ErrStale, what)
	}
	return fmt.Errorf("%w: %.500s", model.ErrRefused, what)
}
