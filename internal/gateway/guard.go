package gateway

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
)

// observed finds the service that has an ID, or a check with an ID, in any case. It is zero if none has.
type observed struct{ ofService, ofCheck func(id string) model.Service }

// observe asks the engine. One that has never listed the agent knows nothing, which
// does not mean that an ID is free, so the agent is then asked with the caller's token.
func (c *call) observe() (observed, error) {
	engine := c.Host.Engine()
	if slices.ContainsFunc(engine.Providers(), func(p model.ProviderStatus) bool { return p.Name == c.Provider && !p.Listed.IsZero() }) {
		return observed{
			ofService: func(id string) model.Service {
				o, _ := engine.ObservedIn(c.scoped(id))
				return c.orMember(o.Service, id)
			},
			ofCheck: func(id string) model.Service {
				o, _ := engine.ObservedCheckIn(c.scoped(id))
				return c.orMember(o.Service, id)
			},
		}, nil
	}
	var services map[string]consulwire.ListedService
	var checks map[string]consulwire.ListedCheck
	agent := c.client()
	err := cmp.Or(agent.ReadAgent(c.ctx, "services", &services), agent.ReadAgent(c.ctx, "checks", &checks))
	if err != nil {
		return observed{}, err
	}
	key := model.NewKey("", c.namespace, "").With
	byID, byCheck := map[model.Key]model.Service{}, map[model.Key]model.Service{}
	for id, s := range services {
		byID[key(id)] = model.Service{ID: id, Name: s.Service, Meta: s.Meta, EnableTagOverride: s.EnableTagOverride}
	}
	for id, check := range checks {
		byCheck[key(id)] = byID[key(check.ServiceID)]
	}
	return observed{
		ofService: func(id string) model.Service { return byID[key(id)] },
		ofCheck:   func(id string) model.Service { return byCheck[key(id)] },
	}, nil
}

// guardIDs keeps a client from taking an ID of an engine's service, in any case.
// current is what the agent has just said that it has under the ID of s, or nil.
func (c *call) guardIDs(s model.Service, current *model.Service) error {
	known, err := c.observe()
	if err != nil {
		return err
	}
	// The engine's view may be a resync old, so the agent's own answer counts for the exact ID.
	taken := []model.Service{*cmp.Or(current, &model.Service{})}
	for _, in := range s.Instances() {
		if existing := known.ofService(in.Service.ID); existing.ID != s.ID {
			taken = append(taken, existing)
		}
	}
	for _, existing := range taken {
		if err := c.notManaged("service", existing.ID, existing); err != nil {
			return err
		}
	}
	for _, check := range s.AllChecks() {
		if err := c.notManaged("check", check.ID, known.ofCheck(check.ID)); err != nil {
			return err
		}
	}
	return nil
}

// guardStrangersChecks refuses a check whose ID another party's service has, in any case: one that the caller may not write, or with
// resolved tokens a stranger's. The agent or the catalog would move the check, unseen by any hook, and leave that service passing for good.
func (c *call) guardStrangersChecks(s *submission) error {
	known, err := c.observe()
	if err != nil {
		return err
	}
	for _, check := range s.Service.AllChecks() {
		isStrangers, err := c.isStrangersCheck(s, check.ID, known.ofCheck(check.ID))
		if isStrangers {
			err = cmp.Or(c.mayWrite(s.Service.Name),
				refuse(http.StatusForbidden, "check id %q belongs to a service that another caller has registered; choose another", check.ID))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// isStrangersCheck takes the service that the agent was last seen to have the check on. That counts
// only if it did not come through the gateway, whose records are newer.
func (c *call) isStrangersCheck(s *submission, checkID string, listed model.Service) (bool, error) {
	if _, source := listed.Owner(); listed.ID != "" && listed.ID != s.Service.ID && source != model.GatewaySource {
		if err := c.mayDisplace(listed); err != nil {
			return isForbidden(err), err
		}
	}
	var names []string
	for _, spelling := range c.records.CheckSpellings(c.scoped(checkID)) {
		owners, _ := c.records.WithCheck(c.scoped(spelling))
		for _, r := range owners {
			if r.Submitted.ID == s.Service.ID {
				continue
			}
			if c.ResolveTokens && s.Caller.IsStrangerTo(r.RegisteredBy()) {
				return true, nil
			}
			names = append(names, nameWithCheck(r.Admitted, spelling))
		}
	}
	if len(names) == 0 {
		return false, nil
	}
	err := c.mayReplace(names...)
	return isForbidden(err), err
}

// mayDisplace is mayReplace for a service that the agent was last seen to have. That may be a resync
// ago, so before a refusal the agent is asked again, with the token that the engine has seen it with.
func (c *call) mayDisplace(other model.Service) error {
	refused := c.mayReplace(other.Name)
	if !isForbidden(refused) || c.records.InAnyCase(c.scoped(other.ID)) != nil {
		return refused
	}
	services, err := c.listAsRegistrar()
	if _, isThere := services[other.ID]; err == nil && !isThere {
		return nil
	}
	return refused
}

// listAsRegistrar returns the agent's services in the call's namespace, by ID.
func (c *call) listAsRegistrar() (services map[string]consulwire.ListedService, _ error) {
	err := c.read(func(ctx context.Context) error {
		return c.ownClient(consulwire.Place{Namespace: c.namespace}).ReadAgent(ctx, "services", &services)
	})
	return services, err
}

// nameWithCheck is the name of a service, or of its sidecar if that has the check.
func nameWithCheck(s model.Service, checkID string) string {
	if sidecar := s.Sidecar(); sidecar != nil && ledger.HasCheck(sidecar.Checks, checkID) {
		return sidecar.Name
	}
	return s.Name
}

func (c *call) checkIsFree(id string) error {
	known, err := c.observe()
	if err != nil {
		return err
	}
	return c.notManaged("check", id, known.ofCheck(id))
}

func (c *call) notManaged(what, id string, existing model.Service) error {
	if owner, source := existing.Owner(); isEngines(existing) {
		return cmp.Or(c.mayWrite(existing.Name),
			refuse(http.StatusForbidden, "%s id %q belongs to source %q of owner %q, and cannot be written through the gateway", what, id, source, owner))
	}
	return nil
}

// isEngines reports whether a registered service is marked by an engine, of any owner.
func isEngines(s model.Service) bool {
	owner, source := s.Owner()
	return owner != "" && source != model.GatewaySource
}
