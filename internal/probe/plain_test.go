package probe

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
)

// scripted answers each connection with the same bytes. With hangs, it then keeps the connection open.
type scripted struct {
	answer string
	hangs  bool
	// heard gets the address and the request of each connection.
	heard chan string
}

func (s scripted) dial(_ context.Context, _, address string) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer func() { _ = server.Close() }()
		req, err := http.ReadRequest(bufio.NewReader(server))
		if err != nil {
			return
		}
		s.heard <- fmt.Sprintln(address, req.Method, req.Host, req.RequestURI, req.Header)
		_, _ = io.WriteString(server, s.answer)
		if s.hangs {
			_, _ = io.Copy(io.Discard, server)
		}
	}()
	return client, nil
}

// The bubble also fails the test if a connection is left open.
func TestAPlainRequestGoesAsThroughATransport(t *testing.T) {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, _ = zipper.Write([]byte("primary"))
	_ = zipper.Close()
	const ok = "HTTP/1.1 200 OK\r\n"
	answers := []string{
		"", "HTTP/1.1 2", ok, "SSH-2.0-OpenSSH\r\n",
		ok + "Content-Length: 2\r\n\r\nok",
		ok + "Content-Length: 9\r\n\r\ncut",
		"HTTP/1.0 429 Slow\r\n\r\nuntil the end",
		ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 503 No\r\nContent-Length: 0\r\n\r\n",
		"HTTP/1.1 101 Switching\r\n\r\n",
		"HTTP/1.1 302 Found\r\nLocation: http://other:81/again\r\nContent-Length: 0\r\n\r\n",
		ok + "Content-Encoding: gzip\r\n\r\n" + zipped.String(),
		ok + "Content-Encoding: gzip\r\n\r\nthis is not zipped",
		ok + "Content-Encoding: gzip\r\nContent-Length: 0\r\n\r\n",
		ok + "Padding: " + strings.Repeat("x", maxHeaderBytes) + "\r\n\r\n",
		ok + "\r\n" + strings.Repeat("x", 2*maxHeaderBytes),
	}
	checks := []model.Check{
		{HTTP: "http://db/health?deep=1"},
		{HTTP: "http://user:word@[fd00::1]:8080", Method: http.MethodHead},
		{HTTP: "http://db:81/", Method: http.MethodPost, Header: map[string][]string{"host": {"shop"}, "accept-encoding": {"br"}}},
		{HTTP: "http://db/", Header: map[string][]string{"Range": {"bytes=0-1"}, "Connection": {"close"}}},
		{HTTP: "http://bücher.example/"},
		{HTTP: "http://db/", Header: map[string][]string{"Split": {"a\r\nb: c"}}},
		{HTTP: "http://db/", Header: map[string][]string{"no name": {"a"}}},
		{HTTP: "http:///no-host"},
	}
	http1 := &http.Protocols{} // naming the protocols takes a transport
	http1.SetHTTP1(true)
	outcome := func(t *testing.T, k model.Check, server scripted, protocols *http.Protocols) (told string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		req, err := newRequest(ctx, k, "test")
		if err != nil {
			t.Fatal(err)
		}
		server.heard = make(chan string, 20)
		err = Prober{Dial: server.dial}.exchange(req, k, protocols, func(resp *http.Response) error {
			body, err := io.ReadAll(resp.Body)
			told = fmt.Sprintf("%d, %d bytes %.20q, whole: %t\n", resp.StatusCode, len(body), body, err == nil)
			return nil
		})
		if err != nil {
			told = fmt.Sprintln(failed(err))
		}
		for len(server.heard) > 0 {
			told += <-server.heard
		}
		return told
	}
	synctest.Test(t, func(t *testing.T) {
		for _, k := range checks {
			for _, answer := range answers {
				for _, hangs := range []bool{false, true} {
					server := scripted{answer: answer, hangs: hangs}
					if got, want := outcome(t, k, server, nil), outcome(t, k, server, http1); got != want {
						t.Errorf("%s answered by %.80q (hangs: %t):\n%s\nand through a transport:\n%s", k.HTTP, answer, hangs, got, want)
					}
				}
			}
		}
	})
}
