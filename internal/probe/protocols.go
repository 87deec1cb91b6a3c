package probe

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

var probes = map[model.CheckType]func(Prober, context.Context, model.Check) (model.Health, string){
	model.CheckHTTP: Prober.probeHTTP, model.CheckTCP: Prober.probeTCP, model.CheckGRPC: Prober.probeGRPC,
}

// bufferBytes holds the usual request and answer. Each probe makes new buffers, so they are smaller than Go's default.
const bufferBytes = 512

// dialer sets up no keep-alives, since no probe lasts long enough for one.
var dialer = net.Dialer{KeepAlive: -1}

func (p Prober) tlsConfig(k model.Check, host string) (config *tls.Config) {
	if p.TLS != nil {
		config = p.TLS(host).Clone()
	}
	config = cmp.Or(config, &tls.Config{})
	config.ServerName, config.InsecureSkipVerify = k.TLSServerName, k.TLSSkipVerify
	return config
}

// failed does not quote the error, which may quote an answer or where it redirects to.
func failed(err error) (model.Health, string) {
	return model.Critical, cmp.Or(redact.Cause(err.Error()), "the request failed")
}

func (p Prober) probeTCP(ctx context.Context, k model.Check) (model.Health, string) {
	dial := dialer.DialContext
	if k.TCPUseTLS {
		host, _, _ := net.SplitHostPort(k.TCP) // or else the dial fails
		dial = (&tls.Dialer{Config: p.tlsConfig(k, host)}).DialContext
	}
	conn, err := dial(ctx, "tcp", k.TCP)
	if err != nil {
		return failed(err)
	}
	_ = conn.Close()
	return model.Passing, "TCP connect " + redact.Target(k.TCP) + ": Success"
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// maxHeaderBytes bounds the head of an answer.
const maxHeaderBytes = 256 << 10

// fetch makes one request, and reads the start of the answer.
func (p Prober) fetch(req *http.Request, k model.Check, protocols *http.Protocols) (resp *http.Response, body []byte, err error) {
	err = p.exchange(req, k, protocols, func(answer *http.Response) error {
		resp = answer
		body, _ = io.ReadAll(io.LimitReader(resp.Body, defaultOutputBytes)) // the status is what counts
		return nil
	})
	return resp, body, err
}

// exchange makes one request on a connection of its own.
func (p Prober) exchange(req *http.Request, k model.Check, protocols *http.Protocols, read func(*http.Response) error) error {
	var transports []*http.Transport
	defer func() {
		for _, transport := range transports {
			transport.CloseIdleConnections()
		}
	}()
	client := &http.Client{Transport: roundTripper(func(hop *http.Request) (*http.Response, error) {
		config := p.tlsConfig(k, hop.URL.Hostname())
		if !strings.EqualFold(hop.URL.Hostname(), req.URL.Hostname()) { // hooks have judged only the check's own host
			config.Certificates, config.GetClientCertificate = nil, nil
		}
		transport := &http.Transport{
			DialContext: p.Dial, TLSClientConfig: config, DisableKeepAlives: true, Protocols: protocols,
			MaxResponseHeaderBytes: maxHeaderBytes, ReadBufferSize: bufferBytes, WriteBufferSize: bufferBytes,
		}
		if p.Dial == nil {
			transport.DialContext = dialer.DialContext
		}
		transports = append(transports, transport)
		return transport.RoundTrip(hop)
	})}
	if k.DisableRedirects {
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	return read(resp)
}

func newRequest(ctx context.Context, k model.Check, userAgent string) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, cmp.Or(k.Method, http.MethodGet), k.HTTP, strings.NewReader(k.Body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("User-Agent", userAgent)
	for name, values := range k.Header {
		req.Header[http.CanonicalHeaderKey(name)] = values
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	return req, nil
}

func (p Prober) probeHTTP(ctx context.Context, k model.Check) (model.Health, string) {
	req, err := newRequest(ctx, k, "registrar health check")
	if err != nil {
		return model.Critical, "the method or the URL is malformed"
	}
	resp, _, err := p.fetch(req, k, nil) //nolint:bodyclose // fetch has closed it
	if err != nil {
		return failed(err)
	}
	status := model.Critical
	if resp.StatusCode/100 == 2 {
		status = model.Passing
	} else if resp.StatusCode == http.StatusTooManyRequests {
		status = model.Warning
	}
	return status, fmt.Sprintf("HTTP %s: %s", req.Method, redact.HTTPStatus(resp.StatusCode)) // even a path may be secret
}

// grpcServing is the whole answer of a healthy server: a frame of two bytes, with status = SERVING.
var grpcServing = []byte{0, 0, 0, 0, 2, 0x08, 1}

// probeGRPC calls grpc.health.v1.Health/Check. Each message has one field, which
// does not warrant linking gRPC.
func (p Prober) probeGRPC(ctx context.Context, k model.Check) (model.Health, string) {
	host, service, _ := strings.Cut(k.GRPC, "/")
	message := append(binary.AppendUvarint([]byte{0x0a}, uint64(len(service))), service...)
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
	target, protocols := url.URL{Scheme: "http", Host: host, Path: "/grpc.health.v1.Health/Check"}, &http.Protocols{}
	protocols.SetUnencryptedHTTP2(!k.GRPCUseTLS)
	protocols.SetHTTP2(k.GRPCUseTLS)
	if k.GRPCUseTLS {
		target.Scheme = "https"
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(frame))
	if err != nil {
		return failed(err)
	}
	req.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	resp, body, err := p.fetch(req, k, protocols) //nolint:bodyclose // fetch has closed it
	if err != nil {
		return failed(err)
	}
	name := "gRPC check " + redact.Target(k.GRPC)
	status, err := strconv.ParseUint(cmp.Or(resp.Trailer.Get("Grpc-Status"), resp.Header.Get("Grpc-Status")), 10, 8)
	switch {
	case err == nil && status != 0:
		return model.Critical, fmt.Sprintf("%s: not serving (gRPC status %d)", name, status)
	case err != nil || !bytes.Equal(body, grpcServing):
		return model.Critical, name + ": not serving"
	}
	return model.Passing, name + ": success"
}
