package gateway

import (
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

// route is a path, or with a trailing slash a prefix that an ID follows.
type route struct {
	path   string
	lane   proxy.Lane
	handle func(*call) error
}

var writeRoutes = []route{
	{"/v1/agent/service/register", proxy.Registrations, (*call).registerService},
	{"/v1/agent/check/register", proxy.Registrations, (*call).registerCheck},
	{"/v1/agent/service/deregister/", proxy.Removals, (*call).deregisterService},
	{"/v1/agent/check/deregister/", proxy.Removals, (*call).deregisterCheck},
	{"/v1/agent/check/update/", proxy.Heartbeats, (*call).heartbeat},
	{"/v1/agent/check/pass/", proxy.Heartbeats, (*call).heartbeat},
	{"/v1/agent/check/warn/", proxy.Heartbeats, (*call).heartbeat},
	{"/v1/agent/check/fail/", proxy.Heartbeats, (*call).heartbeat},
	{"/v1/agent/service/maintenance/", proxy.Removals, (*call).maintenance},
	{"/v1/catalog/register", proxy.Writes, (*call).registerInCatalog},
	{"/v1/catalog/deregister", proxy.Writes, (*call).deregisterFromCatalog},
	{"/v1/txn", proxy.Writes, (*call).transaction},
}

var viewRoutes = []route{
	{"/v1/agent/services", proxy.Local, (*call).viewServices},
	{"/v1/agent/checks", proxy.Local, (*call).viewChecks},
	{"/v1/agent/service/", proxy.Local, (*call).viewService},
}

const exceptionsPath = "/v1/registrar/gateway"

// Each of these paths covers those below it too.
var (
	// harmlessWrites register nothing.
	harmlessWrites = []string{
		"/v1/kv", "/v1/session", "/v1/acl", "/v1/event", "/v1/coordinate", "/v1/connect", "/v1/operator", "/v1/query", "/v1/config",
		"/v1/discovery-chain", "/v1/agent/connect/authorize", "/v1/internal/acl/authorize", "/v1/agent/maintenance",
		"/v1/agent/leave", "/v1/namespace", "/v1/partition", "/v1/internal/service-virtual-ip",
	}
	// guardedWrites say why they need allow_writes.
	guardedWrites = map[string]string{
		"/v1/snapshot":          "restores services that no hook has judged",
		"/v1/agent/reload":      "registers the services in the agent's own files, which no hook judges",
		"/v1/agent/token":       "changes the rights with which the agent acts for every client",
		"/v1/agent/join":        "can bring in nodes with services that no hook has judged",
		"/v1/agent/force-leave": "can remove another node with all its services",
		"/api":                  "writes resources, among them services that no hook judges",
		"/v1/peering":           "imports services that no hook has judged",
	}
	// localReads need no server. The rest of /v1/agent may: a certificate, for one.
	localReads = []string{"/v1/agent/self", "/v1/agent/services", "/v1/agent/service", "/v1/agent/checks", "/v1/agent/health", "/v1/agent/members", "/v1/agent/metrics"}
)

// serveOn answers a request that a listener has taken.
func (g *Gateway) serveOn(listener string, w http.ResponseWriter, r *http.Request) {
	w.Header().Set(consulapi.GatewayHeader, "1")
	c := &call{Gateway: g, w: w, r: r, listener: listener, ctx: r.Context(), lane: laneOf(r)}
	if err := c.dispatch(); err != nil {
		c.fail(err)
	}
}

// laneOf is for calls that have no route of their own.
func laneOf(r *http.Request) proxy.Lane {
	switch requested := r.URL.Path; {
	case proxy.IsRead(r) && covers(localReads, requested):
		return proxy.Local
	case proxy.IsRead(r):
		return proxy.Reads
	case covers([]string{"/v1/session/renew"}, requested):
		return proxy.Sessions
	case covers([]string{"/v1/agent/maintenance", "/v1/agent/leave"}, requested):
		return proxy.Removals
	}
	return proxy.Writes
}

// dispatch goes by the decoded path, as Consul does.
func (c *call) dispatch() error {
	method, requested := c.r.Method, c.r.URL.Path
	if c.r.Header.Get(consulapi.GatewayHeader) != "" {
		return refuse(http.StatusLoopDetected, "a gateway's Consul address is a gateway; give it the agent's own")
	}
	clean := path.Clean(requested)
	isKey := strings.HasPrefix(requested, "/v1/kv/") && strings.HasPrefix(clean, "/v1/kv/")
	if !proxy.IsRead(c.r) && !isKey && clean != strings.TrimSuffix(requested, "/") {
		return refuse(http.StatusBadRequest, `the path has a "//", or a "." or ".." segment`)
	}
	if r, id, ok := match(writeRoutes, requested); ok {
		if method != http.MethodPut {
			c.w.Header().Set("Allow", http.MethodPut)
			return refuse(http.StatusMethodNotAllowed, "method %s not allowed", method)
		}
		if r.lane == proxy.Writes { // these are judged and then passed on, so the agent must read the query as the gateway does
			c.r.URL.RawQuery = c.r.URL.Query().Encode()
		}
		c.id, c.lane = id, r.lane
		return r.handle(c)
	}
	if c.ResolveTokens && requested == loginPath && method == http.MethodPost {
		return c.logIn()
	}
	if c.ResolveTokens && requested == logoutPath && method == http.MethodPost {
		return c.logOut()
	}
	if requested == exceptionsPath && method == http.MethodGet {
		return c.listExceptions()
	}
	if requested == refusalsPath && method == http.MethodGet && c.AllRefusals != nil {
		return c.tellRefusals()
	}
	if r, id, ok := match(viewRoutes, requested); ok && method == http.MethodGet && !c.ShowAdmitted {
		c.id, c.lane = id, r.lane
		return r.handle(c)
	}
	if proxy.IsRead(c.r) || covers(harmlessWrites, requested) || covers(c.AllowWrites, requested) {
		return c.pass(nil)
	}
	allow, why := requested, "is a write that registrar does not know, so it cannot tell whether it registers services"
	for guarded, reason := range guardedWrites {
		if covers([]string{guarded}, requested) {
			allow, why = guarded, reason
		}
	}
	return refuse(http.StatusForbidden, "%s %s %s; add %q to the gateway's allow_writes to let it through", method, requested, why, allow)
}

func match(routes []route, requested string) (_ route, id string, ok bool) {
	for _, r := range routes {
		if id, ok := strings.CutPrefix(requested, r.path); ok && (id == "" || strings.HasSuffix(r.path, "/")) {
			return r, id, true
		}
	}
	return route{}, "", false
}

func covers(allowed []string, requested string) bool {
	return slices.ContainsFunc(allowed, func(p string) bool { return strings.HasPrefix(requested+"/", strings.TrimSuffix(p, "/")+"/") })
}
