package proxy_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestAWriteWhoseClientGaveUpBeforeTheStartIsDropped(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": filepath.Join(t.TempDir(), "s")} {
		listener, err := net.Listen(network, address)
		testenv.Must(t, err)
		send := func(path string) net.Conn {
			conn, err := net.Dial(network, listener.Addr().String())
			testenv.Must(t, err)
			_, err = io.WriteString(conn, "PUT "+path+" HTTP/1.1\r\nHost: gateway\r\nConnection: close\r\n\r\n")
			testenv.Must(t, err)
			return conn
		}
		testenv.Must(t, send("/abandoned").Close())
		patient := send("/patient")
		server := proxy.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/patient" {
				t.Errorf("%s was served over %s", r.URL.Path, network)
			}
		}), hclog.NewNullLogger())
		answer, err := bufio.NewReader(patient).ReadString('\n')
		testenv.Must(t, err)
		testenv.WantText(t, answer, "200 OK")
		testenv.Must(t, patient.Close())
		server.Stop(true, func() {})
	}
}
