package consul

import (
	"context"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// CriticalIn returns the instances of a namespace that have a critical check of their own, each with the ID of
// one such check. Maintenance does not count. The answer is up to date, also from a server that has just restarted.
func (p *Provider) CriticalIn(ctx context.Context, namespace string) (map[model.Key]string, error) {
	if err := p.learnAgent(ctx); err != nil {
		return nil, err
	}
	var checks []struct{ Node, CheckID, ServiceID string }
	client := p.in(model.Ref{Namespace: namespace})
	if _, err := client.Read(ctx, consulapi.Consistent, "health/state/critical", nil, &checks); err != nil {
		return nil, err
	}
	critical := map[model.Key]string{}
	for _, c := range checks {
		if c.ServiceID != "" && !strings.HasPrefix(c.CheckID, "_service_maintenance:") {
			critical[model.NewKey(c.Node, namespace, c.ServiceID)] = c.CheckID
		}
	}
	return critical, nil
}
