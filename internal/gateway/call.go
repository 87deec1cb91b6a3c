package gateway

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

const tokenHeader = "X-Consul-Token"

// call is one request of a client. Whatever it asks of the agent goes in its lane, with its caller's token.
type call struct {
	*Gateway
	w http.ResponseWriter
	r *http.Request
	// listener is the name of the one that took the call.
	listener string
	// ctx ends when the client hangs up, until the agent has taken a write.
	ctx  context.Context
	lane proxy.Lane
	// id is the rest of the path after a route's prefix.
	id string
	// namespace and partition are set by enter. Both are empty for an agent without them.
	namespace, partition string
	// datacenter is set by at, for a write to another one than the agent's.
	datacenter string
	// replacesChecks is set if the call is judged as one with replace-existing-checks.
	replacesChecks bool
	// written are the checks that the call has given to the agent.
	written []model.Check
}

// pass forwards the request as it is. edit, if set, may change the answer.
func (c *call) pass(edit func(*http.Response) error) error {
	return c.agent.Forward(c.w, c.r, c.lane, edit)
}

// read runs a read of a provider as one of the call's own, so that it waits for an agent that is away.
func (c *call) read(read func(context.Context) error) error {
	var refused error
	err := c.agent.Read(c.ctx, c.lane, func(ctx context.Context) error {
		err := read(ctx)
		if consulapi.Status(err) == 0 {
			return err
		}
		refused = err
		return nil
	})
	return cmp.Or(err, refused)
}

// client makes typed calls for the caller.
func (c *call) client() consulapi.Client { return consulapi.Client{Consul: c} }

// Call implements [consulapi.Consul], with the caller's token and Consul headers, in the call's namespace.
// Nothing else of the caller's query may bend the answer. A status other than 200 is a refusal, in the agent's words.
func (c *call) Call(ctx context.Context, method, path string, query url.Values, body any) ([]byte, uint64, error) {
	full := url.Values{}
	maps.Copy(full, query)
	maps.Copy(full, consulapi.Query("token", c.r.URL.Query().Get("token"), "ns", c.namespace, "partition", c.partition))
	req, err := consulapi.NewRequest(ctx, c.agent.Base, method, path, full, body)
	if err != nil {
		return nil, 0, refuse(http.StatusBadRequest, "the URL is malformed") // the error would quote its token
	}
	for name, values := range c.r.Header {
		if name == "Authorization" || strings.HasPrefix(name, "X-Consul-") {
			req.Header[name] = values
		}
	}
	req.Header.Set(consulapi.GatewayHeader, "1")
	resp, err := c.agent.Send(req, c.lane) //nolint:bodyclose // takeBody closes it
	if err != nil {
		return nil, 0, err
	}
	answer, err := takeBody(resp)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = &refusal{resp.StatusCode, string(answer)}
	}
	return answer, 0, err
}

// put writes to the agent with the caller's query, less what would make the write differ from the one that was judged.
func (c *call) put(path string, body any) error {
	query := c.r.URL.Query()
	if !c.replacesChecks {
		query.Del(consulwire.ReplaceChecks)
	}
	return c.client().Put(c.ctx, path, query, body, nil)
}
