package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

// maxTransactionBytes is above anything that Consul takes: a transaction may be mostly KV values.
const maxTransactionBytes = 16 << 20

func (c *call) registerInCatalog() error {
	body, err := c.body()
	if err != nil {
		return err
	}
	if err := c.enter("", ""); err != nil {
		return err
	}
	return c.writeCatalog(body, consulwire.DecodeCatalogRegistration)
}

func (c *call) transaction() error {
	data, err := c.rawBody(maxTransactionBytes)
	if err != nil {
		return err
	}
	operations, harmless := consulwire.SurveyTransaction(data)
	if harmless { // Vault's storage depends on these
		proxy.SetBody(c.r, data)
		return c.pass(nil)
	}
	if limit := consulwire.MaxOperations(c.Host.Environment().ConsulVersion); operations > limit {
		return refuse(http.StatusRequestEntityTooLarge, "Transaction contains too many operations (%d > %d)", operations, limit)
	}
	c.settleAlias("datacenter", "dc")
	body, err := consulwire.ParseBody(data, c.Limits.Nesting)
	if err != nil {
		return badRequest(err)
	}
	if err := c.enterTransaction(); err != nil {
		return err
	}
	if provider := c.Host.Provider(); !provider.HasNamespaces() && provider.Known().ConsulVersion != "" {
		return c.writeCatalog(body, consulwire.DecodeCommunityTransaction)
	}
	return c.writeCatalog(body, consulwire.DecodeTransaction)
}

// deregisterFromCatalog forwards any body as it is. It reads it only to forget what Consul deletes.
func (c *call) deregisterFromCatalog() error {
	var start bytes.Buffer
	_, _ = io.CopyN(&start, c.r.Body, int64(c.Limits.Bytes)) // forwarding meets any error again
	isEntered := c.tryToEnter()
	step, err := consulwire.DecodeCatalogDeregistration(start.Bytes(), c.defaultPlace())
	c.r.Body = io.NopCloser(io.MultiReader(&start, c.r.Body))
	if err != nil || !isEntered {
		return c.pass(nil)
	}
	c.settleDatacenter(step)
	if err := c.guardMembersInCatalog(step); err != nil {
		return err
	}
	defer c.holdOffUpdates(step)()
	return c.pass(func(resp *http.Response) error {
		if resp.StatusCode == http.StatusOK {
			c.noteDeleted(step)
		}
		return nil
	})
}

// defaultPlace is where a write goes whose body does not say.
func (c *call) defaultPlace() consulwire.Place {
	return consulwire.Place{Datacenter: c.r.URL.Query().Get("dc"), Partition: c.partition, Namespace: c.namespace}
}

// at returns the call as it bears on one place of a write.
func (c *call) at(place consulwire.Place) *call {
	inner := c.within(place.Namespace, place.Partition)
	inner.datacenter = place.Datacenter
	return inner
}

// settleDatacenter gives the agent's own datacenter one name, the empty one.
func (c *call) settleDatacenter(steps ...*consulwire.Step) {
	own := c.Host.Environment().Node.Datacenter
	for _, step := range steps {
		if step.Place.Datacenter == own {
			step.Place.Datacenter = ""
		}
	}
}

// writeCatalog forwards or refuses a write as a whole.
func (c *call) writeCatalog(
	body *consulwire.Node, decode func(*consulwire.Node, consulwire.Place) (*consulwire.CatalogWrite, error),
) error {
	w, err := decode(body, c.defaultPlace())
	if err != nil {
		return badRequest(err)
	}
	for _, step := range w.Steps {
		if err := refuseReservedNotes(step.Check.Check); err != nil {
			return badRequest(err)
		}
	}
	c.settleDatacenter(w.Steps...)
	if err := c.guardMembersInCatalog(w.Steps...); err != nil {
		return err
	}
	if err := c.guardReplaced(w.Steps); err != nil {
		return err
	}
	defer c.holdOffUpdates(w.Steps...)()
	parts, err := c.readCatalog(w.Steps)
	if err != nil {
		return err
	}
	for _, p := range parts {
		p.FindSubjects()
		for _, s := range p.Subjects { // so that no sweep mistakes the write for another's
			_, leave := c.locks.join(s.ID(), &registration{id: s.ID(), name: s.Service.Name})
			defer leave()
		}
	}
	epoch := c.epoch.Load()
	admitted, err := c.admitToCatalog(w, parts)
	var data []byte
	if err == nil {
		data, err = w.Encode()
	}
	if err != nil {
		c.noteCatalogWrite(admitted, model.NotWritten, err)
		return err
	}
	proxy.SetBody(c.r, data)
	return c.forwardToCatalog(w, admitted, epoch)
}

// forwardToCatalog records the outcome before the client learns it. The write was judged in an epoch of the hooks.
func (c *call) forwardToCatalog(w *consulwire.CatalogWrite, admitted []*catalogDecision, epoch int64) error {
	if len(admitted) == 0 && !slices.ContainsFunc(w.Steps, (*consulwire.Step).Deletes) {
		return c.pass(nil)
	}
	note := func(outcome model.Outcome, err error) {
		c.noteCatalogWrite(admitted, outcome, err)
		if c.epoch.Load() != epoch { // the review for the new hooks may have come before these records
			c.reviewAll()
		}
	}
	err := c.pass(func(resp *http.Response) error {
		answer, err := takeBody(resp)
		if err != nil {
			return err
		}
		answer = w.ClientsAnswer(answer)
		setBody(resp, answer)
		failure := errors.New(cmp.Or(string(bytes.TrimSpace(answer)), resp.Status))
		switch {
		case resp.StatusCode == http.StatusOK:
			c.noteDeleted(w.Steps...) // first, since a service that is admitted is there at the end
			note(model.Written, nil)
		case resp.StatusCode >= http.StatusInternalServerError: // a leader that steps down may still see it applied
			note(model.MaybeWritten, failure)
		default:
			note(model.NotWritten, failure)
		}
		return nil
	})
	if err != nil {
		note(resultOf(err).Outcome, err)
	}
	return err
}

// noteCatalogWrite records the services that hooks admitted, in a write that ended with err.
func (c *call) noteCatalogWrite(admitted []*catalogDecision, outcome model.Outcome, err error) {
	for _, d := range admitted {
		id, written, outcome := d.subject.ID(), ledger.Written{Submission: d.Submission}, outcome
		// Consul answers 500 to a malformed write before it looks at the token, and not everyone may leave a record.
		if outcome == model.MaybeWritten && resultOf(err).Outcome != outcome &&
			isForbidden(c.at(d.subject.Place).mayWrite(d.Carried.Name)) {
			outcome = model.NotWritten
		}
		c.notifyDecision(d.Decision, resultOf(err))
		c.mustEdit(id, func() {
			d.write.End(outcome)
			switch outcome {
			case model.Written:
				c.refusals.Remove(id)
				c.apply(id, written)
				if r := c.records.Get(id); c.needsUpdate(r, d.Decision) { // a write of checks alone carries no labels
					c.workers.Go(func() { c.review(c.lifetime, r) })
				}
			case model.MaybeWritten:
				c.refusals.Remove(id)
				c.apply(id, ledger.MaybeWritten{Written: written})
			}
		})
	}
}

// noteDeleted forgets the services that the steps of a successful write have deleted. The sweep sees to checks.
func (g *Gateway) noteDeleted(steps ...*consulwire.Step) {
	for _, step := range steps {
		target := ledger.CatalogID(step.Place, step.ID)
		var deleted []model.ScopedID
		switch step.Action {
		case consulwire.DeleteService:
			deleted = append(deleted, target)
		case consulwire.DeleteNode:
			deleted = append(g.records.IDs(), g.refusals.Keys()...)
		}
		for _, id := range deleted {
			if id.Node == target.Node && (g.records.Get(id) != nil || g.refusals.Contains(id)) {
				g.mustEdit(id, func() { g.forget(id) })
			}
		}
	}
}

// mustEdit waits for the edit lock even if a client has hung up, since what Consul has done must be recorded.
func (g *Gateway) mustEdit(id model.ScopedID, change func()) {
	_ = g.locks.edit(context.Background(), id, func() error { change(); return nil }) // it fails only with its context
}
