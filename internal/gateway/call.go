package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/provider/consul"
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
	// replacesChecks is set if the call is judged as one with replace-existing-checks.
	replacesChecks bool
	// written are the checks that the call has given to the agent.
	written []core.Check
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
		if answerIn(err) == nil {
			return err
		}
		refused = err
		return nil
	})
	return cmp.Or(err, refused)
}

// send makes a call of the gateway's own for the caller, with the caller's query and
// Consul headers. A status other than 200 is returned as a refusal, in the agent's words.
func (c *call) send(method, path string, body []byte) ([]byte, error) {
	return c.sendQuery(method, path, c.queryFor(method), body)
}

// sendQuery is send with a query of the gateway's choice.
func (c *call) sendQuery(method, path string, query url.Values, body []byte) ([]byte, error) {
	target := *c.agent.Base
	target.Path, target.RawQuery = target.Path+path, query.Encode()
	req, err := http.NewRequestWithContext(c.ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "the URL is malformed") // the error would quote its token
	}
	for name, values := range c.r.Header {
		if name == "Authorization" || strings.HasPrefix(name, "X-Consul-") {
			req.Header[name] = values
		}
	}
	req.Header.Set(consul.GatewayHeader, "1")
	resp, err := c.agent.Send(req, c.lane) //nolint:bodyclose // takeBody closes it
	if err != nil {
		return nil, err
	}
	answer, err := takeBody(resp)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = &refusal{resp.StatusCode, string(answer)}
	}
	return answer, err
}

// queryFor is the caller's query as the gateway has read it, less what would make
// a write differ from the one that was judged, or bend the answer to a question.
func (c *call) queryFor(method string) url.Values {
	query := c.r.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		if method == http.MethodPut {
			return name == consulwire.ReplaceChecks && !c.replacesChecks
		}
		return !slices.Contains([]string{"token", "ns", "partition"}, name)
	})
	for name, value := range map[string]string{"ns": c.namespace, "partition": c.partition} {
		if value != "" {
			query.Set(name, value)
		}
	}
	return query
}

func (c *call) put(path string, body object) error {
	data, err := json.Marshal(body)
	if err == nil {
		_, err = c.send(http.MethodPut, path, data)
	}
	return err
}
