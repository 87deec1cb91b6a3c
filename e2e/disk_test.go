package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheBuiltInCatalogServesNoWriteThatItsDiskRefused(t *testing.T) {
	t.Parallel()
	p := newProject(t, "", map[string]string{"registrar.hcl": onFreePorts + `data_dir = "data"`})
	process, d := startDev(p)
	admin, gateway := process.Logged(t, "admin"), clientOf(t, d.gateway).Agent()
	limitFiles := func(bytes string) {
		testenv.Run(t, p.dir, nil, testenv.Tool(t, "prlimit"), fmt.Sprint("--pid=", process.PID()), "--fsize="+bytes+":")
	}
	isServed := func(name string) (inDNS, inHTTP bool) {
		_, listed := httpGet(d.http + "/v1/catalog/services")
		return len(resolve(t, d.dns, "udp", name+".service.consul.", dns.TypeA).Answer) > 0, strings.Contains(listed, name)
	}
	testenv.Must(t, gateway.ServiceRegister(&api.AgentServiceRegistration{Name: "early", Address: "127.0.0.1"}))

	limitFiles("0")
	late := &api.AgentServiceRegistration{Name: "late", Address: "127.0.0.1"}
	testenv.WantError(t, gateway.ServiceRegister(late), "file too large")
	testenv.WantError(t, gateway.ServiceDeregister("early"), "file too large")
	for name, want := range map[string]bool{"early": true, "late": false} {
		if inDNS, inHTTP := isServed(name); inDNS != want || inHTTP != want {
			t.Errorf("%s is in DNS: %t, and in HTTP: %t", name, inDNS, inHTTP)
		}
	}
	testenv.WantText(t, p.run(2, "status", "--admin-addr", admin), "refuses the changes that it cannot store", "file too large")

	limitFiles("unlimited")
	testenv.Must(t, gateway.ServiceRegister(late))
	p.run(0, "status", "--admin-addr", admin)
}
