package proxy

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/consulapi"
)

// maxBuffered is above the largest KV value. A longer body, such as a snapshot, is streamed.
const maxBuffered = 1 << 20

// Forward passes a client's request to the agent, and the answer back. edit, if set, may change
// the answer; it must close the body before it calls the agent. After an error nothing has been written to w.
func (a *Agent) Forward(w http.ResponseWriter, r *http.Request, lane Lane, edit func(*http.Response) error) (err error) {
	if err := bufferBody(r); err != nil {
		return unsent(err)
	}
	proxy := httputil.ReverseProxy{
		Transport: inLane{a, lane}, ModifyResponse: edit, BufferPool: &copyBuffers,
		ErrorLog:     a.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // dropping what does not parse, such as "cas=1;", would change a write
			r.SetURL(a.Base)
			r.Out.Header.Set(consulapi.GatewayHeader, "1")
			if client := clientAddress(r.In); client != nil {
				r.Out.Header.Set(forwardedFor, client.String())
			}
			// What follows an upgrade could not be judged, and the transport would repeat a write that has such a key.
			for _, name := range []string{"Upgrade", "Expect", "Idempotency-Key", "X-Idempotency-Key"} {
				r.Out.Header.Del(name)
			}
			if edit != nil {
				r.Out.Header.Del("Accept-Encoding")
			}
		},
	}
	proxy.ServeHTTP(w, r)
	return err
}

const forwardedFor = "X-Forwarded-For"

// clientAddress is the one that the agent would take for the client's, and sort by under near=_ip: the first
// that the client names, or else that of its connection. It is nil on a unix socket. Consul grants nothing by it.
func clientAddress(r *http.Request) net.IP {
	named, _, _ := strings.Cut(r.Header.Get(forwardedFor), ",")
	if address := net.ParseIP(strings.TrimSpace(named)); address != nil {
		return address
	}
	host, _, _ := net.SplitHostPort(r.RemoteAddr)
	return net.ParseIP(host)
}

// bufferBody reads a body ahead, because the server notices a client's hanging up only after that.
func bufferBody(r *http.Request) error {
	if r.ContentLength == 0 || r.ContentLength > maxBuffered {
		return nil
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, maxBuffered+1))
	if err != nil {
		return fmt.Errorf("reading the body: %w", err)
	}
	if len(start) > maxBuffered {
		r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(start), r.Body))
	} else {
		SetBody(r, start)
	}
	return nil
}

// SetBody replaces the body of a request that is to be forwarded.
func SetBody(r *http.Request, body []byte) {
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	if len(body) == 0 {
		r.GetBody = nil
	}
}

type inLane struct {
	*Agent
	lane Lane
}

func (t inLane) RoundTrip(req *http.Request) (*http.Response, error) {
	if isStream(req) && IsRead(req) {
		return t.stream(req)
	}
	if q, ok := parseBlocking(req); ok {
		return t.block(req, q, t.lane)
	}
	return t.Send(req, t.lane)
}

type bufferPool struct{ pool sync.Pool }

var copyBuffers bufferPool

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}
