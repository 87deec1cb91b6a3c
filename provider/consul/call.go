package consul

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// Call makes any request of Consul's API with the provider's credentials, partition and retries. path
// follows "/v1/", and body, unless nil, is sent as JSON. A "wait" in the query adds to the timeout.
//
// index is the answer's X-Consul-Index. The 409 of a transaction is an answer, whose body lists the
// errors. Any other status but 200 is an error.
func (p *Provider) Call(ctx context.Context, method, path string, query url.Values, body any) (answer []byte, index uint64, err error) {
	wait, _ := time.ParseDuration(query.Get("wait"))
	var header http.Header
	answer, err = p.do(ctx, request{
		method: method, path: path, query: query, body: body, unscoped: true, alsoAccept: []int{http.StatusConflict}, wait: wait, header: &header,
	})
	index, _ = strconv.ParseUint(header.Get("X-Consul-Index"), 10, 64)
	return answer, index, err
}
