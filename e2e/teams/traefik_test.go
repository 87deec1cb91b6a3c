// Package teams tests the policies ownership and routes with the built program, a real Consul and a real Traefik.
package teams

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var program string

func TestMain(m *testing.M) { os.Exit(testenv.WithProgram(m, &program)) }

type traefik struct{ api, web string }

func startTraefik(t *testing.T, tool string, agent *testenv.Agent, flags ...string) traefik {
	tr := traefik{api: testenv.FreeAddress(t), web: testenv.FreeAddress(t)}
	testenv.Start(t, t.TempDir(), nil, append([]string{
		testenv.Tool(t, tool), "--global.checknewversion=false", "--global.sendanonymoususage=false", "--api.insecure", "--log.level=FATAL",
		"--entrypoints.traefik.address=" + tr.api, "--entrypoints.web.address=" + tr.web, "--entrypoints.dns.address=" + testenv.FreeAddress(t) + "/udp",
		"--providers.providersthrottleduration=50ms", "--providers.consulcatalog.refreshinterval=200ms",
		"--providers.consulcatalog.endpoint.address=" + agent.Address, "--providers.consulcatalog.endpoint.token=" + testenv.RootToken,
	}, flags...)...)
	return tr
}

// routers has whether each works, by "PROTOCOL NAME" in lower case.
func (tr traefik) routers() map[string]bool {
	type routers map[string]struct{ Status string }
	var all struct{ Routers, TCPRouters, UDPRouters routers }
	_, body := get("http://"+tr.api+"/api/rawdata", "")
	_ = json.Unmarshal([]byte(body), &all) // it may not be up yet
	works := map[string]bool{}
	for protocol, list := range map[string]routers{"http": all.Routers, "tcp": all.TCPRouters, "udp": all.UDPRouters} {
		for name, router := range list {
			works[protocol+" "+strings.ToLower(strings.TrimSuffix(name, "@consulcatalog"))] = router.Status != "disabled"
		}
	}
	return works
}

func get(url, host string) (status int, body string) {
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	req.Host = host
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, fmt.Sprint(err)
	}
	defer func() { _ = resp.Body.Close() }()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data)
}
