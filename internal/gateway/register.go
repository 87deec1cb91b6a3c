package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/gateway/view"
)

func (c *call) registerService() error {
	body, err := c.body()
	if err != nil {
		return err
	}
	service, extras, err := consulwire.DecodeService(body)
	if err := cmp.Or(err, refuseReservedNotes(service.AllChecks()...)); err != nil {
		return badRequest(err)
	}
	service = asSubmission(service)
	if service.Name == "" {
		return &refusal{http.StatusBadRequest, "Missing service name"}
	}
	if err := c.enter(service.Namespace, service.Partition); err != nil {
		return err
	}
	service = service.WithScope(c.namespace, c.partition)
	c.replacesChecks = consulwire.ReplacesChecks(c.r.URL.Query())
	return c.register(service.ID, service.Name, func() (*submission, error) {
		s := newSubmission(extras, service.Checks)
		s.Service = service
		return s, c.lookUp(s, service.ID)
	})
}

// asSubmission completes a decoded service, without the token, which grants nothing
// in a body, and without the key that the view may have lent to the client.
func asSubmission(s model.Service) model.Service {
	s.Token = ""
	delete(s.Meta, view.ResubmitKey)
	return s.WithDefaults()
}

func refuseReservedNotes(sent ...model.Check) error {
	if slices.ContainsFunc(sent, func(c model.Check) bool { return c.Notes == admit.UnknownDefinition }) {
		return fmt.Errorf("the notes %q are reserved", admit.UnknownDefinition)
	}
	return nil
}

func (c *call) registerCheck() error {
	body, err := c.body()
	if err != nil {
		return err
	}
	check, extras, err := consulwire.DecodeCheck(body)
	if err := cmp.Or(err, refuseReservedNotes(check.Check)); err != nil {
		return badRequest(err)
	}
	if err := c.enter(check.Namespace, check.Partition); err != nil {
		return err
	}
	if err := c.checkIsFree(check.ID); err != nil {
		return err
	}
	id := check.ServiceID
	if id == "" { // a check of the node is outside policy
		defer c.forgetTaken("")
		return c.putCheck(c.ref(""), check.Check, extras)
	}
	known, _ := c.records.Find(c.scoped(id))
	return c.register(id, known.Submitted.Name, func() (*submission, error) { return c.withCheck(id, check.Check, extras) })
}

// withCheck returns the submission that adds a check to a service. A sidecar is judged with its parent.
func (c *call) withCheck(id string, check model.Check, extras []consulwire.Extra) (*submission, error) {
	if v, known := c.records.Find(c.scoped(id)); known && v.Record.Submitted.ID != id {
		s := newSubmission(extras, nil)
		if err := c.lookUpParent(s, v.Record); err != nil {
			return nil, err
		}
		if s.previous != nil && s.previous.Submitted.Sidecar() != nil {
			s.addToSidecar(check)
			return s, nil
		}
	}

	s := newSubmission(extras, []model.Check{check})
	if err := c.lookUp(s, id); err != nil {
		return nil, err
	}
	switch {
	case s.previous != nil:
		s.Service, s.Recovered = s.previous.Submitted, s.previous.Recovered
	case s.current != nil:
		_, source := s.current.Owner()
		s.Service, s.Recovered = ledger.FromAgent(*s.current, nil), source == model.GatewaySource
	default:
		return nil, &refusal{http.StatusNotFound, `ServiceID "` + id + `" does not exist`}
	}
	s.Service.Checks, s.checkOnly = s.sent, true
	return s, nil
}

// register takes one registration through its locks. assemble reads what the service would be
// afterwards. Hooks run outside the edit lock, so that no removal waits for them; if one
// comes between, the registration is assembled and judged again.
func (c *call) register(id, name string, assemble func() (*submission, error)) (err error) {
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	c.ctx = ctx
	defer c.forgetTaken(id)
	f, leave := c.locks.join(c.scoped(id), &registration{id: c.scoped(id), name: name, cancel: cancel})
	defer leave()

	err = f.registering.Acquire(ctx, 1)
	if err == nil {
		defer f.registering.Release(1)
		err = c.untilNotOvertaken(func() error { return c.tryToRegister(id, f, assemble) })
	}
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errSuperseded) {
		return nil // as the agent would have said, just before it removed the service
	}
	return err
}

var errOvertaken = errors.New("the service, or who holds its claims, has changed since it was judged")

func (c *call) tryToRegister(id string, f *family, assemble func() (*submission, error)) error {
	edits, epoch := f.edits.Load(), c.epoch.Load()
	s, err := assemble()
	if err == nil {
		err = c.examine(s)
	}
	if err != nil {
		return err
	}
	return c.locks.edit(c.ctx, c.scoped(id), func() error {
		if f.edits.Load() != edits {
			return errOvertaken
		}
		err := c.carryOut(s)
		if c.epoch.Load() != epoch { // the review for the new hooks may have come before its record
			c.reviewAll()
		}
		return err
	})
}
