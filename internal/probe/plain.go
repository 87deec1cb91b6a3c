package probe

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"math"
	"net"
	"net/http"
	"strings"
	"sync"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// An [http.Transport] spends three goroutines and two new buffers on each connection, which pays only if the
// connection is used again. That of a probe never is, so the usual request is made without one.

// dialer sets up no keep-alives, since no probe lasts long enough for one.
var dialer = net.Dialer{KeepAlive: -1}

var buffers = sync.Pool{New: func() any { return bufio.NewReadWriter(bufio.NewReader(nil), bufio.NewWriter(nil)) }}

// isPlain reports whether a request needs nothing of a transport: no TLS, no body to send while
// the answer is read, no host to put into ASCII, and no header to refuse.
func isPlain(req *http.Request) bool {
	for name, values := range req.Header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			return false
		}
	}
	host := req.URL.Host
	return req.URL.Scheme == "http" && req.ContentLength == 0 && host != "" && utf8.RuneCountInString(host) == len(host)
}

// sendPlain makes a plain request on a new connection, as a transport would. The answer can be read until hangUp is called.
func (p Prober) sendPlain(req *http.Request) (_ *http.Response, hangUp func(), _ error) {
	ctx, dial := req.Context(), p.Dial
	if dial == nil {
		dial = dialer.DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(req.URL.Hostname(), cmp.Or(req.URL.Port(), "80")))
	if err != nil {
		return nil, func() {}, cmp.Or(ctx.Err(), err)
	}
	stopWatching := context.AfterFunc(ctx, func() { _ = conn.Close() })
	buffer, limited := buffers.Get().(*bufio.ReadWriter), &io.LimitedReader{R: conn, N: maxHeaderBytes}
	buffer.Reader.Reset(limited)
	buffer.Writer.Reset(conn)
	hangUp = func() {
		stopWatching()
		_ = conn.Close()
		buffers.Put(buffer)
	}
	resp, err := converse(buffer, req)
	if err != nil {
		return nil, hangUp, cmp.Or(ctx.Err(), err)
	}
	limited.N = math.MaxInt64
	return resp, hangUp, nil
}

// converse writes a request, and reads the head of its final answer.
func converse(conn *bufio.ReadWriter, req *http.Request) (resp *http.Response, err error) {
	sent := *req
	sent.Close, sent.Header = true, maps.Clone(req.Header)
	offersGzip := req.Header.Get("Accept-Encoding") == "" && req.Header.Get("Range") == "" && req.Method != http.MethodHead
	if offersGzip {
		sent.Header.Set("Accept-Encoding", "gzip")
	}
	if err := cmp.Or(sent.Write(conn.Writer), conn.Flush()); err != nil {
		return nil, err
	}
	if _, err := conn.Peek(1); err != nil { // no answer at all is another cause than half of one
		return nil, err
	}
	for resp == nil || resp.StatusCode/100 == 1 && resp.StatusCode != http.StatusSwitchingProtocols {
		if resp, err = http.ReadResponse(conn.Reader, req); err != nil {
			return nil, err
		}
	}
	var body io.Reader = resp.Body
	if offersGzip && resp.ContentLength != 0 && strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		body = &unzipped{zipped: body}
	}
	resp.Body = io.NopCloser(body) // closing the original would wait for all of it
	return resp, nil
}

// unzipped opens its stream at the first read, so that a broken one fails the body and leaves the status.
type unzipped struct {
	zipped io.Reader
	stream *gzip.Reader
}

func (u *unzipped) Read(into []byte) (_ int, err error) {
	if u.stream == nil {
		if u.stream, err = gzip.NewReader(u.zipped); err != nil {
			return 0, err
		}
	}
	return u.stream.Read(into)
}
