package definition

import (
	"regexp"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

// A file that is something else must not read as one that declares nothing, which would withdraw its services.

const isNomadJob = "this is a Nomad job, not a service definition; judge it with `nomad job run -output FILE | registrar check --nomad -`"

// nomadJobPattern is for a job in HCL 2, which does not parse as a definition.
var nomadJobPattern = regexp.MustCompile(`(?m)^job\s+"[^"]*"\s*\{`)

var (
	// A key of an agent's configuration, folded, is one of agentKeys or starts with one of agentPrefixes.
	agentKeys = strings.Fields(`addresses altdomain audit autopilot bindaddr cache cafile capath certfile clientaddr cloud configentries connect
		datacenter datadir domain eventlogfile experiments externalservices keyfile leaveonterminate licensepath limits locality maxquerytime
		partition peering performance pidfile ports protocol readreplica recursor recursors rejoinafterleave reporting rpc segment segments
		sentinel sessionttlmin skipleaveoninterrupt statsdaddr statsiteaddr statsiteprefix syslogfacility telemetry translatewanaddrs
		unixsockets usestreamingbackend watches xds nonvotingserver atlasinfrastructure`)
	agentPrefixes = strings.Fields(`acl advertise auto bootstrap checkoutput checkreap checkupdate default disable discard discovery dns dogstatsd
		enable encrypt gossip http log node primary raft reconnect retry serf server startjoin tls ui verify`)
	// settingsKeys are those of registrar's configuration and table cases, which may lie beside definitions. So may that of Consul's snapshot agent.
	settingsKeys  = strings.Fields(`admin adopt brake bundles case catalog consul decisionlog exempt fleet gateway local owner plugin policy policypaths resync source watch`)
	neighbourKeys = slices.Concat(settingsKeys, []string{"snapshotagent"})

	configEntryKinds = strings.Fields(`api-gateway bound-api-gateway control-plane-request-limit exported-services file-system-certificate http-route
		ingress-gateway inline-certificate jwt-provider mesh proxy-defaults sameness-group service-defaults service-intentions service-resolver
		service-router service-splitter tcp-route terminating-gateway`)
	// gatewayKinds are also kinds of services, so only one of gatewayEntryKeys tells an entry from a body of the API.
	gatewayKinds     = []string{"api-gateway", "ingress-gateway", "terminating-gateway"}
	gatewayEntryKeys = []string{"services", "listeners", "tls", "defaults"}
)

// foreign says what a document is if it is no definition, and no configuration without one. Otherwise it is nil.
func foreign(n *consulwire.Node) *consulwire.Problem {
	var kind string
	for _, m := range n.Members {
		if consulwire.Fold(m.Name) == "kind" {
			kind = m.Value.Text
		}
	}
	declares := slices.ContainsFunc(n.Members, func(m consulwire.Member) bool {
		return slices.Contains(topLevelKeys, consulwire.Fold(m.Name)) && len(m.Value.Each()) > 0
	})
	reportsError := slices.ContainsFunc(n.Members, func(m consulwire.Member) bool {
		name := consulwire.Fold(m.Name)
		return (name == "error" || name == "message") && !m.Value.IsEmpty() || name == "errors" && len(m.Value.Each()) > 0
	})
	switch {
	case slices.Contains(configEntryKinds, kind) && (!slices.Contains(gatewayKinds, kind) || hasKey(n, gatewayEntryKeys...)):
		return consulwire.ProblemAt(n.Line, "this is a config entry of the kind %q, not a service definition, and is skipped; `consul config write` takes it", kind)
	case declares:
	case hasKey(n, "job", "taskgroups"):
		return consulwire.ProblemAt(n.Line, isNomadJob)
	case hasKey(n, "apiversion"):
		return consulwire.ProblemAt(n.Line, "this is a Kubernetes manifest, not a service definition")
	case reportsError:
		return consulwire.ProblemAt(n.Line, "this is an error message, not a service definition; has the program that wrote the file failed?")
	case len(n.Members) == 1 && hasKey(n, topLevelKeys...) && n.Members[0].Value.Kind == consulwire.KindNull:
		return consulwire.ProblemAt(n.Line, "%q is null; has the program that wrote the file failed? For none on purpose, write []", n.Members[0].Name)
	case len(n.Members) > 0 && !slices.ContainsFunc(n.Members, isKnownKey):
		return consulwire.ProblemAt(n.Line, "this is not a service definition: Consul knows none of its keys, such as %q; has the program that wrote the file failed?", n.Members[0].Name)
	}
	return nil
}

// isKnownKey also holds for a near miss of a definition's key, which gets a message of its own.
func isKnownKey(m consulwire.Member) bool {
	name := consulwire.Fold(m.Name)
	return slices.Contains(agentKeys, name) || slices.Contains(neighbourKeys, name) || slices.Contains(bodyKeys, name) || isNearTopLevel(name) ||
		slices.ContainsFunc(agentPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func hasKey(n *consulwire.Node, folded ...string) bool {
	return slices.ContainsFunc(n.Members, func(m consulwire.Member) bool { return slices.Contains(folded, consulwire.Fold(m.Name)) })
}
