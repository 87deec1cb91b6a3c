package proxy_test

import (
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

func TestAStopServesOpenConnectionsForASecond(t *testing.T) {
	for name, socketOutlives := range map[string]bool{"on an activated socket": true, "on its own socket": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				listener := newPipes()
				server := proxy.Serve(listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), hclog.NewNullLogger())
				connect := func() *http.Transport { return &http.Transport{DialContext: listener.dial} }
				put := func(client *http.Transport) (toldToClose bool, _ error) {
					req, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://gateway/", nil)
					resp, err := client.RoundTrip(req)
					if err != nil {
						return false, err
					}
					return resp.Close, resp.Body.Close()
				}
				busy, idle := connect(), connect()
				for _, client := range []*http.Transport{busy, idle} {
					if toldToClose, err := put(client); toldToClose || err != nil {
						t.Fatalf("before the stop: %t, %v", toldToClose, err)
					}
				}

				took := make(chan time.Duration)
				go func() {
					began := time.Now()
					server.Stop(socketOutlives, func() {})
					took <- time.Since(began)
				}()
				time.Sleep(time.Second / 2)
				if toldToClose, err := put(busy); !toldToClose || err != nil {
					t.Errorf("on an open connection: %t, %v", toldToClose, err)
				}
				if _, err := put(connect()); (err != nil) != socketOutlives {
					t.Errorf("on a new connection: %v", err)
				}
				if got := <-took; got != time.Second {
					t.Errorf("the stop took %s", got)
				}
			})
		})
	}
}

func TestACallThatHangsDoesNotKeepThePortClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := newPipes()
		server := proxy.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), hclog.NewNullLogger())
		hanging, _ := listener.dial(t.Context(), "", "")
		_, _ = io.WriteString(hanging, "GET / HTTP/1.1\r\nHost: gateway\r\n\r\n")
		closedAt := make(chan time.Time, 1)
		go func() {
			<-listener.closed
			closedAt <- time.Now()
		}()
		server.Stop(false, func() {})
		if gap := time.Since(<-closedAt); gap > 100*time.Millisecond {
			t.Errorf("the port was closed for %s", gap)
		}
	})
}
