package gateway

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/admit"
)

var sourceInfo = core.SourceInfo{Kind: core.GatewaySource, Name: core.GatewaySource}

// origin names a caller by its attributes.
func origin(attributes map[string]any) string {
	address, _ := attributes["address"].(string)
	return cmp.Or(address, "socket")
}

// judge lets Nomad's own services by, neither edited nor validated, since a cluster must form whatever the policy.
func (g *Gateway) judge(ctx context.Context, s core.Service, attributes map[string]any) core.Decision {
	entry := core.Entry{Service: s, Origin: origin(attributes), Attributes: attributes}
	if g.isNomadItself(s) {
		return core.Decision{ID: s.ID, Origin: entry.Origin, Verdict: core.Allow, Service: s, Exemptions: []core.Message{{Message: "Nomad's own service"}}}
	}
	return admit.Judge(ctx, g.Host, admit.Request(sourceInfo, entry, g.Host.Environment()))
}

// isNomadItself matches the name too, because any client can choose any ID.
func (g *Gateway) isNomadItself(s core.Service) bool {
	return (strings.HasPrefix(s.ID, "_nomad-server-") || strings.HasPrefix(s.ID, "_nomad-client-")) && slices.Contains(g.NomadServices, s.Name) &&
		s.Kind == "" && s.Connect == nil && !slices.ContainsFunc(s.Checks, func(c core.Check) bool { return len(c.Args) > 0 })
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
func decide(submitted core.Service, d core.Decision, registered *admit.Registered) admit.Outcome {
	o := admit.Decide(submitted, d, registered)
	if o.Cause != admit.None {
		moved := admit.AddressMoved(d, registered)
		o.Reason = moved + answers[o.Cause].label + strings.TrimPrefix(o.Reason, moved)
	}
	return o
}
