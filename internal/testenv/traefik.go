package testenv

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
)

// Traefik routes by the tags in Consul's catalog.
type Traefik struct{ api, web string }

// StartTraefik starts the tool traefik or traefik-2 for the length of a test, and does not wait for it.
func StartTraefik(t testing.TB, tool string, agent *Agent, flags ...string) Traefik {
	t.Helper()
	tr := Traefik{api: FreeAddress(t), web: FreeAddress(t)}
	Start(t, t.TempDir(), nil, append([]string{
		Tool(t, tool), "--global.checknewversion=false", "--global.sendanonymoususage=false",
		"--api.insecure", "--log.level=FATAL",
		"--entrypoints.traefik.address=" + tr.api,
		"--entrypoints.web.address=" + tr.web,
		"--entrypoints.dns.address=" + FreeAddress(t) + "/udp",
		"--providers.providersthrottleduration=50ms",
		"--providers.consulcatalog.refreshinterval=200ms",
		"--providers.consulcatalog.endpoint.address=" + agent.Address,
		"--providers.consulcatalog.endpoint.token=" + RootToken,
	}, flags...)...)
	return tr
}

// Get asks for a host's front page.
func (tr Traefik) Get(ctx context.Context, host string) (status int, page string) {
	return Request(ctx, "GET", tr.web, "", "Host", host)
}

// Routers has whether each works, by "PROTOCOL NAME" in lower case.
func (tr Traefik) Routers(ctx context.Context) map[string]bool {
	type routers map[string]struct{ Status string }
	var all struct{ Routers, TCPRouters, UDPRouters routers }
	_, body := Request(ctx, "GET", tr.api+"/api/rawdata", "")
	_ = json.Unmarshal([]byte(body), &all) // it may not be up yet
	works := map[string]bool{}
	for protocol, list := range map[string]routers{"http": all.Routers, "tcp": all.TCPRouters, "udp": all.UDPRouters} {
		for name, router := range list {
			name = strings.ToLower(strings.TrimSuffix(name, "@consulcatalog"))
			works[protocol+" "+name] = router.Status != "disabled"
		}
	}
	return works
}
