package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/provider/consul"
)

// harmlessWrites register nothing. Each covers the paths below it too.
var harmlessWrites = []string{
	"/v1/kv", "/v1/session", "/v1/acl", "/v1/event", "/v1/coordinate", "/v1/connect", "/v1/operator", "/v1/query", "/v1/config",
	"/v1/discovery-chain", "/v1/agent/connect/authorize", "/v1/internal/acl/authorize", "/v1/agent/maintenance", "/v1/catalog/deregister",
}

// route is a path, or with a trailing slash a prefix that an ID follows.
type route struct {
	path   string
	handle func(*call) error
}

var writeRoutes = []route{
	{"/v1/agent/service/register", (*call).registerService},
	{"/v1/agent/check/register", (*call).registerCheck},
	{"/v1/agent/service/deregister/", (*call).deregisterService},
	{"/v1/agent/check/deregister/", (*call).deregisterCheck},
	{"/v1/agent/check/update/", (*call).heartbeat},
	{"/v1/agent/check/pass/", (*call).heartbeat},
	{"/v1/agent/check/warn/", (*call).heartbeat},
	{"/v1/agent/check/fail/", (*call).heartbeat},
	{"/v1/agent/service/maintenance/", (*call).maintenance},
	{"/v1/catalog/register", (*call).registerInCatalog},
	{"/v1/txn", (*call).transaction},
}

var viewRoutes = []route{
	{"/v1/agent/services", (*call).viewServices},
	{"/v1/agent/checks", (*call).viewChecks},
	{"/v1/agent/service/", (*call).viewService},
}

const exceptionsPath = "/v1/registrar/gateway"

// call is one request of a client.
type call struct {
	*Gateway
	w http.ResponseWriter
	r *http.Request
	// ctx outlives a client that hangs up, so that what reaches the agent is recorded.
	ctx context.Context
	// id is the rest of the path after a route's prefix.
	id string
	// replace is set if the call is judged as one with replace-existing-checks.
	replace bool
	// written are the checks that the call has given to the agent.
	written []core.Check
}

// refusal is an error with the status that the client gets.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, "registrar: " + fmt.Sprintf(format, args...)}
}

// ServeHTTP implements http.Handler.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(consul.GatewayHeader, "1")
	c := &call{Gateway: g, w: boundedWriter{w}, r: r, ctx: context.WithoutCancel(r.Context())}
	if err := c.dispatch(); err != nil {
		writeError(c.w, err)
	}
}

func writeError(w http.ResponseWriter, err error) {
	answer, ok := errors.AsType[*refusal](err)
	if status, text, fromAgent := consul.Answer(err); fromAgent {
		answer = &refusal{status, text}
	} else if !ok {
		answer = &refusal{http.StatusBadGateway, "registrar: " + err.Error()}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(answer.status)
	_, _ = io.WriteString(w, answer.text)
}

// dispatch goes by the decoded path, as Consul does.
func (c *call) dispatch() error {
	method, requested := c.r.Method, c.r.URL.Path
	isRead := method == http.MethodGet || method == http.MethodHead || method == http.MethodOptions
	if c.r.Header.Get(consul.GatewayHeader) != "" {
		return refuse(http.StatusLoopDetected, "a gateway's Consul address is a gateway; give it the agent's own")
	}
	if !isRead && path.Clean(requested) != strings.TrimSuffix(requested, "/") {
		return refuse(http.StatusBadRequest, `the path has a "//", or a "." or ".." segment`)
	}
	if handle := c.match(writeRoutes); handle != nil {
		if method != http.MethodPut {
			c.w.Header().Set("Allow", http.MethodPut)
			return refuse(http.StatusMethodNotAllowed, "method %s not allowed", method)
		}
		return handle(c)
	}
	if requested == exceptionsPath && method == http.MethodGet {
		return c.listExceptions()
	}
	if handle := c.match(viewRoutes); handle != nil && method == http.MethodGet && !c.ShowAdmitted {
		return handle(c)
	}
	if isRead || covers(harmlessWrites, requested) || covers(c.AllowWrites, requested) {
		return c.pass(nil)
	}
	return refuse(http.StatusForbidden, "%s %s could register services unjudged; the gateway's allow_writes can let it through", method, requested)
}

func (c *call) match(routes []route) func(*call) error {
	for _, r := range routes {
		if id, ok := strings.CutPrefix(c.r.URL.Path, r.path); ok && (id == "" || strings.HasSuffix(r.path, "/")) {
			c.id = id
			return r.handle
		}
	}
	return nil
}

func covers(allowed []string, requested string) bool {
	return slices.ContainsFunc(allowed, func(p string) bool { return strings.HasPrefix(requested+"/", strings.TrimSuffix(p, "/")+"/") })
}

// attributes are what hooks learn of the caller.
func (c *call) attributes() map[string]any {
	address, _, _ := net.SplitHostPort(c.r.RemoteAddr) // empty on a unix socket
	attributes := map[string]any{"address": address}
	if tls := c.r.TLS; tls != nil && len(tls.PeerCertificates) > 0 {
		certificate := tls.PeerCertificates[0]
		attributes["certificate"] = certificate.Subject.CommonName
		if certificate.Subject.CommonName == "" && len(certificate.DNSNames) > 0 {
			attributes["certificate"] = certificate.DNSNames[0]
		}
	}
	return attributes
}
