package workload_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/core/workload"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/consul"
)

func clientOf(t *testing.T, address string) *workload.Client {
	provider, err := consul.New(consul.Options{Address: address})
	testenv.Must(t, err)
	client, err := workload.New(workload.Options{Owner: "default", Providers: map[string]model.Provider{core.DefaultProvider: provider}})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = client.Shutdown(context.Background()) })
	return client
}

func TestTagsOfASelfRegistrationResolve(t *testing.T) {
	rpc, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer func() { _ = rpc.Close() }()
	rpcPort := rpc.Addr().(*net.TCPAddr).Port
	agent := testenv.Consul(t, testenv.AgentOptions{DNS: true})
	client := clientOf(t, agent.Address)
	_, err = client.RegisterSelf(t.Context(), workload.SelfRegistration{Role: "server", BindAddress: "127.0.0.1", Services: []workload.Service{
		{Name: "scheduler", Port: "4646", Tags: []string{"http"}},
		{Name: "scheduler", Port: fmt.Sprint(":", rpcPort), Tags: []string{"rpc"}, Checks: []workload.Check{{Type: model.CheckTCP, Interval: time.Second}}},
	}})
	testenv.Must(t, err)

	resolves := func(name string, ports ...int) func() bool {
		return func() bool {
			reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name+".service.consul.", dns.TypeSRV), agent.DNSAddress)
			if err != nil {
				return false
			}
			var got []int
			for _, record := range reply.Answer {
				got = append(got, int(record.(*dns.SRV).Port))
			}
			return slices.Equal(got, ports)
		}
	}
	testenv.Eventually(t, "rpc resolves", resolves("rpc.scheduler", rpcPort))
	testenv.Eventually(t, "http resolves", resolves("http.scheduler", 4646))
	testenv.Must(t, client.Shutdown(t.Context()))
	testenv.Eventually(t, "nothing resolves", resolves("scheduler"))
}

func TestAScriptReachesConsulAsATTLCheck(t *testing.T) {
	agent := testenv.Consul(t, testenv.AgentOptions{})
	proxy, bodies := testenv.NewProxy(t, agent), make(chan string, 1)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, agent http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/service/register") {
			request, _ := httputil.DumpRequest(r, true)
			select {
			case bodies <- string(request):
			default:
			}
		}
		agent.ServeHTTP(w, r)
	})
	r := &rig{T: t}
	_, err := clientOf(t, proxy.Address).Register(t.Context(), r.web(workload.Check{Type: model.CheckScript, Command: []string{"fine"}, Interval: 5 * time.Second}))
	testenv.Must(t, err)
	testenv.Eventually(t, "it passes", func() bool {
		c := agent.Check(t, checkID("script"))
		return c != nil && c.Type == "ttl" && c.Status == "passing" && c.Output == "exit status 0"
	})
	testenv.WantText(t, <-bodies, `"36s"`)
}
