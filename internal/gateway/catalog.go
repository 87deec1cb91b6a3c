package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

// maxTransactionBytes is above anything that Consul takes: a transaction may be mostly KV values.
const maxTransactionBytes = 16 << 20

func (c *call) registerInCatalog() error {
	body, err := c.body(c.Limits.Bytes)
	if err != nil {
		return err
	}
	if err := c.enter("", ""); err != nil {
		return err
	}
	w, err := consulwire.DecodeCatalogRegistration(body, c.defaultPlace())
	if err != nil {
		return badRequest(err)
	}
	return c.writeCatalog(w)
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
	body, err := consulwire.ParseBody(data, c.Limits.Nesting)
	if err != nil {
		return badRequest(err)
	}
	if err := c.enter("", ""); err != nil {
		return err
	}
	w, err := consulwire.DecodeTransaction(body, c.defaultPlace())
	if err != nil {
		return badRequest(err)
	}
	return c.writeCatalog(w)
}

// deregisterFromCatalog forwards any body as it is. It reads it only to end the entries of what Consul deletes.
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
func (c *call) at(place consulwire.Place) *call { return c.within(place.Namespace, place.Partition) }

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
func (c *call) writeCatalog(w *consulwire.CatalogWrite) error {
	for _, step := range w.Steps {
		if err := refuseStandIns(step.Check.Check); err != nil {
			return badRequest(err)
		}
	}
	c.settleDatacenter(w.Steps...)
	parts, err := c.readCatalog(w.Steps)
	if err != nil {
		return err
	}
	admitted, err := c.admitToCatalog(w, parts)
	if err == nil {
		err = c.forwardToCatalog(w, admitted)
	}
	if err != nil {
		c.noteUnwritten(admitted, err)
	}
	return err
}

// forwardToCatalog reports the outcome before the client learns it, unless it returns an error.
func (c *call) forwardToCatalog(w *consulwire.CatalogWrite, admitted []*catalogDecision) error {
	data, err := w.Encode()
	if err != nil {
		return err
	}
	proxy.SetBody(c.r, data)
	if len(admitted) == 0 && !slices.ContainsFunc(w.Steps, (*consulwire.Step).Deletes) {
		return c.pass(nil)
	}
	return c.pass(func(resp *http.Response) error {
		answer, err := takeBody(resp)
		if err != nil {
			return err
		}
		answer = w.ClientsAnswer(answer)
		setBody(resp, answer)
		if resp.StatusCode != http.StatusOK {
			c.noteUnwritten(admitted, errors.New(cmp.Or(string(bytes.TrimSpace(answer)), resp.Status)))
			return nil
		}
		c.noteDeleted(w.Steps...) // first, since a service that is admitted is there at the end
		for _, d := range admitted {
			c.noteCatalogWrite(d)
		}
		return nil
	})
}
