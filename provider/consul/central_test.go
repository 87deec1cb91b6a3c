package consul_test

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestUpstreamsFromCentralDefaultsAreNoDifference(t *testing.T) {
	t.Parallel()
	l := newLab(t, recent)
	defaults := &api.UpstreamConfiguration{Defaults: &api.UpstreamConfig{ConnectTimeoutMs: 9}}
	_, _, err := l.agent.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", UpstreamConfig: defaults}, nil)
	testenv.Must(t, err)
	for _, port := range []int{9, 10} {
		l.converge(l.service(fmt.Sprintf(`"port":80,"connect":{"sidecar_service":{"checks":[{"ttl":"1h"}],
			"proxy":{"mode":"transparent","upstreams":[{"destination_name":"db","local_bind_port":%d}]}}}`, port)))
		upstreams := l.agent.Service(t, "web-sidecar-proxy").Proxy.Upstreams
		if len(upstreams) != 2 || upstreams[0].LocalBindPort != port || upstreams[1].DestinationName != "*" || upstreams[1].CentrallyConfigured {
			t.Errorf("the agent lists %+v", upstreams)
		}
	}
}
