package consul

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// Register implements [model.Provider]. It does not ask for
// replace-existing-checks, which would end maintenance and delete foreign checks.
func (p *Provider) Register(ctx context.Context, s model.Service) error {
	if err := p.refuseScripts(s); err != nil {
		return err
	}
	agent, ref := p.known(), s.Ref()
	s.Namespace, s.Partition = p.scopeOf(s.Namespace, s.Partition)
	s = s.WithScope("", "")
	if !agent.has(sinceMeta) {
		s = marksToTags(s)
	}
	var separate []model.Check
	if !agent.has(sinceInlineCheckID) {
		separate, s.Checks = s.Checks, nil
	}

	err := p.writing(ref, s).Put(ctx, "agent/service/register", nil, consulwire.ServiceBody(s), nil)
	if err == nil {
		p.namespaces.use(s.Namespace)
	}
	for _, c := range separate {
		if err == nil {
			err = p.RegisterCheck(ctx, ref, c)
		}
	}
	return explainScripts(err)
}

// RegisterCheck implements [model.Provider].
func (p *Provider) RegisterCheck(ctx context.Context, service model.Ref, c model.Check) error {
	about := model.Service{Checks: []model.Check{c}}
	if err := p.refuseScripts(about); err != nil {
		return err
	}
	body := consulwire.CheckBody(model.Ref{ID: service.ID}, c)
	return explainScripts(p.writing(service, about).Put(ctx, "agent/check/register", nil, body, nil))
}

const scriptAdvice = "the agent does not take script checks over its API; " +
	"set enable_script_checks = true in registrar's configuration to have `registrar run` run them"

// refuseScripts asks first, because an agent that refuses a script applies the
// rest of the write, and deletes the check that the script would have replaced.
func (p *Provider) refuseScripts(s model.Service) error {
	for _, c := range s.AllChecks() {
		if len(c.Args) > 0 && p.known().forbidsScripts {
			return fmt.Errorf("%w: check %q: %s", model.ErrRefused, c.ID, scriptAdvice)
		}
	}
	return nil
}

func explainScripts(err error) error {
	if err != nil && strings.Contains(err.Error(), "Scripts are disabled") {
		return fmt.Errorf("%w (%s)", err, scriptAdvice)
	}
	return err
}

// Deregister implements [model.Provider].
func (p *Provider) Deregister(ctx context.Context, service model.Ref) error {
	return p.remove(ctx, "agent/service/deregister/", service.ID, service)
}

// DeregisterCheck implements [model.Provider].
func (p *Provider) DeregisterCheck(ctx context.Context, service model.Ref, checkID string) error {
	return p.remove(ctx, "agent/check/deregister/", checkID, service)
}

// remove counts what is unknown as gone. Agents say so with a 200, a 404 or a 500.
func (p *Provider) remove(ctx context.Context, route, id string, service model.Ref) error {
	if !model.FitsPath(id) {
		return fmt.Errorf("%w: no URL can carry the ID %q, so the agent cannot be asked to remove it", model.ErrRefused, id)
	}
	return withFallbackToken(service, func(service model.Ref) error {
		err := p.in(service).Put(ctx, route+id, nil, nil, nil)
		if consulapi.Status(err) == http.StatusNotFound ||
			consulapi.Says(err, http.StatusInternalServerError, "Unknown service") ||
			consulapi.Says(err, http.StatusInternalServerError, "Unknown check") {
			return nil
		}
		return err
	})
}

// Heartbeat implements [model.HealthProvider].
func (p *Provider) Heartbeat(ctx context.Context, service model.Ref, checkID string, status model.Health, output string) error {
	if !p.known().has(sinceHeartbeatBody) {
		verb := map[model.Health]string{model.Passing: "pass", model.Warning: "warn", model.Critical: "fail"}[status]
		return p.in(service).Put(ctx, "agent/check/"+verb+"/"+checkID, url.Values{"note": {output}}, nil, nil)
	}
	body := map[string]string{"Status": string(status), "Output": output}
	return p.in(service).Put(ctx, "agent/check/update/"+checkID, nil, body, nil)
}
