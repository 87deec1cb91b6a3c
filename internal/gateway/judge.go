package gateway

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

var sourceInfo = model.SourceInfo{Kind: model.GatewaySource, Name: model.GatewaySource}

// request is what hooks are asked about a caller's service: at a location in the catalog, or with nil on the agent.
func (g *Gateway) request(s model.Service, caller ledger.Caller, at *ledger.Location) model.Request {
	env := g.Host.Environment()
	env.Namespace, env.Partition = s.Namespace, s.Partition // registrar's own defaults are not its caller's
	if at != nil {
		datacenter := cmp.Or(at.Node.Datacenter, env.Node.Datacenter)
		env.Node = at.Node
		env.Node.Datacenter = datacenter
	}
	req := admit.Request(sourceInfo, model.Entry{Service: s, Origin: caller.Origin(), Attributes: caller.Attributes}, env)
	req.Caller = caller.Identity
	return req
}

// resubmission is what hooks would be asked if a record's caller sent it again, to the agent or to the catalog.
func (g *Gateway) resubmission(r *ledger.Record) model.Request {
	req := g.request(r.Submitted, r.Caller, r.Catalog)
	req.Precedents = g.precedents(r.ScopedID(), func() []model.Precedent { return g.precedentsOf(r) })
	if !r.IsHeld() {
		req.Previous = &r.Admitted
	}
	return req
}

// IsRecovered reports whether what was submitted under the ID of a status has been lost.
func (g *Gateway) IsRecovered(id model.ScopedID) bool {
	r := g.records.Named(id)
	return r != nil && r.Recovered
}

func (g *Gateway) admit(ctx context.Context, req model.Request) model.Decision {
	if s := req.Service; g.isNomadItself(s) {
		exemptions := []model.Message{{Message: "Nomad's own service"}}
		return withRequest(model.Decision{ID: s.ID, Origin: req.Source.Origin, Verdict: model.Allow, Service: s, Exemptions: exemptions}, req)
	}
	return withRequest(admit.Judge(ctx, g.Host, req), req)
}

// withRequest gives a decision its request as a record may keep it: without tokens, and without
// pointers into the record before, which would keep every earlier one alive.
func withRequest(d model.Decision, req model.Request) model.Decision {
	req.Service, req.Precedents = req.Service.WithoutTokens(), nil
	for _, previous := range []**model.Service{&req.Previous, &req.PreviousAtSidecar} {
		if *previous != nil {
			*previous = new((*previous).WithoutTokens())
		}
	}
	d.Request = &req
	return d
}

// judge returns the decision on a service with an ID, its claims settled. The error says why there is none.
func (c *call) judge(id model.ScopedID, req model.Request) (model.Decision, error) {
	d, err := c.askHooks(id, req)
	if err != nil {
		return d, err
	}
	return c.settleClaims(id, d)
}

// askHooks waits for the hooks and for a place in the queue.
func (c *call) askHooks(id model.ScopedID, req model.Request) (model.Decision, error) {
	if !c.isNomadItself(req.Service) {
		if err := c.queue.enter(c.ctx, c.lastRefusal(id).isForAnError()); err != nil {
			return model.Decision{}, err
		}
		defer c.queue.leave()
	}
	d := c.admitProbed(c.ctx, id, req)
	return d, c.ctx.Err()
}

// learnNode keeps a request from being judged against an empty node that could have been read.
func (c *call) learnNode() error {
	if c.Host.Environment().Node.Datacenter != "" {
		return nil
	}
	return c.read(func(ctx context.Context) error {
		_, err := c.Host.Provider().Environment(ctx) // a token that may not read it is no error
		if c.Host.Provider().HasNamespaces() {
			return nil // the agent has answered, and the namespace of registrar's own token is no concern of the caller's
		}
		return err
	})
}

// answers say how a client is told of each cause.
var answers = map[admit.Cause]struct {
	status int
	label  string
}{
	admit.Denied:     {http.StatusForbidden, "denied: "},
	admit.Invalid:    {http.StatusBadRequest, "invalid: "},
	admit.HookFailed: {http.StatusServiceUnavailable, "not judged: "},
	admit.LastCheck:  {http.StatusForbidden, "left as it is, since "},
}

// decide is [admit.Decide] with the reason in the gateway's words. A moved address stays at its start.
func decide(submitted model.Service, d model.Decision, registered *admit.Registered) admit.Outcome {
	o := admit.Decide(submitted, d, registered)
	if o.Cause != admit.None {
		moved := admit.AddressMoved(d, registered)
		o.Reason = moved + answers[o.Cause].label + strings.TrimPrefix(o.Reason, moved)
	}
	return o
}
