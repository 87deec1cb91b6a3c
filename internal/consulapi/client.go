// Package consulapi is the typed client for Consul's HTTP API. Whoever supplies its [Consul] chooses the
// token, the connections and the retries.
//
// Every read of the servers states its [Consistency], and sends it. A request that states none is at the
// mercy of the agent, whose discovery_max_stale lets a follower answer.
package consulapi

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
)

// GatewayHeader is on every answer of a registrar gateway, and on its calls. Nothing that registers
// services works through one, since hooks would then edit each service twice.
const GatewayHeader = "X-Registrar-Gateway"

// AsRegistered is a parameter of agent/services, with which a gateway lists what the agent has. Consul ignores it.
const AsRegistered = "as-registered"

// Consul is the way to an agent. The Provider of provider/consul is one.
type Consul interface {
	// Call sends the request that [NewRequest] makes of its arguments. index is the answer's X-Consul-Index.
	// Any status but 200 is an [*Error], except the 409 of a transaction, whose body lists the failures.
	Call(ctx context.Context, method, path string, query url.Values, body any) (answer []byte, index uint64, err error)
}

// NewRequest returns a request to the agent at base. path follows "/v1/". It is escaped here, so the names
// in it must be given as they are. body, unless nil, is sent as JSON.
func NewRequest(
	ctx context.Context, base *url.URL, method, path string, query url.Values, body any,
) (*http.Request, error) {
	target := *base
	target.Path, target.RawQuery = target.Path+"/v1/"+path, query.Encode()
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	return http.NewRequestWithContext(ctx, method, target.String(), &encoded)
}

// Client makes typed calls through a [Consul].
type Client struct{ Consul }

// Consistency says which server may answer a read. Its values are the names of Consul's query parameters.
type Consistency string

const (
	// Stale lets any server answer. It works without a leader, and may lack any recent write.
	Stale Consistency = "stale"
	// Leader has the leader answer. Only around an election may it lack a write that was acknowledged.
	Leader Consistency = "leader"
	// Consistent also has the leader confirm its term and catch up with its log. A leader that has
	// just restarted otherwise answers from the part that it has replayed.
	Consistent Consistency = "consistent"
)

// addTo returns a copy of a query that states the consistency.
func (c Consistency) addTo(query url.Values) url.Values {
	stated := url.Values{string(c): {""}}
	maps.Copy(stated, query)
	return stated
}

// Query returns the parameters with the given names and values, leaving out those whose value is empty.
func Query(namesAndValues ...string) url.Values {
	query := url.Values{}
	for pair := range slices.Chunk(namesAndValues, 2) {
		if pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return query
}

// Blocking returns the parameters that wait for a change since an index. They do not wait for the index 0.
func Blocking(index uint64, wait time.Duration) url.Values {
	if index == 0 {
		return url.Values{}
	}
	return Query("index", strconv.FormatUint(index, 10), "wait", wait.String())
}

// Read decodes the servers' answer to a GET, and returns its index. A 404 is an error, and has an index too.
func (c Client) Read(ctx context.Context, how Consistency, path string, query url.Values, into any) (uint64, error) {
	index, err := c.exchange(ctx, http.MethodGet, path, how.addTo(query), nil, into)
	if err != nil {
		err = fmt.Errorf("reading %s: %w", path, err)
	}
	return index, err
}

// ReadAgent decodes a route below "agent/", which the agent answers by itself.
func (c Client) ReadAgent(ctx context.Context, route string, into any) error {
	_, err := c.exchange(ctx, http.MethodGet, "agent/"+route, nil, nil, into)
	return err
}

// Put makes a write, and decodes its answer unless into is nil.
func (c Client) Put(ctx context.Context, path string, query url.Values, body, into any) error {
	_, err := c.exchange(ctx, http.MethodPut, path, query, body, into)
	return err
}

func (c Client) exchange(ctx context.Context, method, path string, query url.Values, body, into any) (uint64, error) {
	answer, index, err := c.Call(ctx, method, path, query, body)
	if err != nil || into == nil {
		return index, err
	}
	if err := json.Unmarshal(answer, into); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrUnlikeConsul, err)
	}
	return index, nil
}
