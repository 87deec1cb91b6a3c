package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// holders finds the service that has an ID, or a check with an ID, in any case. It is zero if none has.
type holders struct{ ofService, ofCheck func(id string) core.Service }

// holders asks the engine. One that has never listed the agent knows nothing, which
// is not the same as no holder, so the agent is then asked with the caller's token.
func (c *call) holders() (holders, error) {
	engine := c.Host.Engine()
	if slices.ContainsFunc(engine.Providers(), func(p core.ProviderStatus) bool { return p.Name == c.Provider && !p.Listed.IsZero() }) {
		return holders{
			ofService: func(id string) core.Service { h, _ := engine.Holder(id); return h.Service },
			ofCheck:   func(id string) core.Service { h, _ := engine.CheckHolder(id); return h.Service },
		}, nil
	}
	var services map[string]struct {
		Service           string
		Meta              map[string]string
		EnableTagOverride bool
	}
	var checks map[string]struct{ ServiceID string }
	if err := cmp.Or(c.readAgent("services", &services), c.readAgent("checks", &checks)); err != nil {
		return holders{}, err
	}
	byID, byCheck := map[string]core.Service{}, map[string]core.Service{}
	for id, s := range services {
		byID[strings.ToLower(id)] = core.Service{ID: id, Name: s.Service, Meta: s.Meta, EnableTagOverride: s.EnableTagOverride}
	}
	for id, check := range checks {
		byCheck[strings.ToLower(id)] = byID[strings.ToLower(check.ServiceID)]
	}
	return holders{
		ofService: func(id string) core.Service { return byID[strings.ToLower(id)] },
		ofCheck:   func(id string) core.Service { return byCheck[strings.ToLower(id)] },
	}, nil
}

func (c *call) readAgent(what string, into any) error {
	answer, err := c.send(http.MethodGet, "/v1/agent/"+what, nil)
	if err != nil {
		return err
	}
	return json.Unmarshal(answer, into)
}

// guardIDs keeps a client from taking an ID of an engine's service, in any case.
// current is what the agent has just said that it holds under the ID of s, or nil.
func (c *call) guardIDs(s core.Service, current *core.Service) error {
	known, err := c.holders()
	if err != nil {
		return err
	}
	var taken []core.Service
	if current != nil {
		taken = append(taken, *current)
	}
	ids := []string{s.ID}
	if sidecar := s.Sidecar(); sidecar != nil {
		ids = append(ids, sidecar.ID)
	}
	for _, id := range ids {
		// The engine's view may be a resync old, so the agent's own answer comes first.
		if holder := known.ofService(id); holder.ID != s.ID {
			taken = append(taken, holder)
		}
	}
	for _, holder := range taken {
		if err := c.notManaged("service", holder.ID, holder); err != nil {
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

func (c *call) checkIsFree(id string) error {
	known, err := c.holders()
	if err != nil {
		return err
	}
	return c.notManaged("check", id, known.ofCheck(id))
}

// guardCatalogID lets a client edit an engine's service in the catalog only under tag override.
func (c *call) guardCatalogID(node, id string) error {
	if !strings.EqualFold(node, c.Host.Environment().Node.Name) {
		return nil
	}
	known, err := c.holders()
	if err != nil {
		return err
	}
	if holder := known.ofService(id); !holder.EnableTagOverride {
		return c.notManaged("service", holder.ID, holder)
	}
	return nil
}

func (c *call) notManaged(what, id string, holder core.Service) error {
	if owner, source := holder.Owner(); owner != "" && source != core.GatewaySource {
		return cmp.Or(c.mayWrite(holder.Name),
			refuse(http.StatusForbidden, "%s id %q belongs to source %q of owner %q, and cannot be written through the gateway", what, id, source, owner))
	}
	return nil
}
