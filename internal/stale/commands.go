package stale

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/provider/consul"
)

// shell writes commands for a POSIX shell. Each is one line of printable characters, and holds no token.
// Each names its node or tests for it, so that one that is pasted on the wrong host removes nothing else.
// Each first asks whether its evidence still holds, since it may be run long after it was written.
type shell struct {
	// agent is the one that was asked.
	agent consul.Options
	// isElsewhere is set for a command that is run on another node, whose environment says how to reach its agent.
	isElsewhere bool
	// datacenter is empty if it is not known.
	datacenter             string
	hasACLs, hasNamespaces bool
}

// onlyIf runs a removal if a test succeeds. Otherwise it says what the test asks, and fails.
func onlyIf(test, removal, doubt string) string {
	return "if " + test + "; then " + removal + "; else echo " + quote("nothing was removed: "+doubt) + " >&2; false; fi"
}

// prints succeeds if a command's whole output is a text, and so not if the command fails.
func prints(command, text string) string { return `[ "$(` + command + `)" = ` + quote(text) + " ]" }

// forceLeave returns "" for a name that Consul's API cannot take. Consul would prune a living member too, with its services.
func (sh shell) forceLeave(node string) string {
	if !model.FitsPath(node) {
		return ""
	}
	args := []string{"force-leave", "-prune", node}
	if strings.HasPrefix(node, "-") {
		args = []string{"force-leave", "-prune", "--", node}
	}
	isListed := func(status string) string {
		return sh.consul("members", "-status="+status) + " | grep -Eiq " + quote("^"+printablePattern(node)+"  ")
	}
	// A token that may not read the node lists it as neither.
	isDead := isListed("failed|left|leaving") + " && ! " + isListed("alive")
	return onlyIf(isDead, sh.consul(args...), "the node is alive again, or is not listed as dead")
}

// deregisterDeadNode stands in for forceLeave at a gateway.
func (sh shell) deregisterDeadNode(node string) string {
	passing := sh.filtered("health/state/passing", "Node=="+filterString(node)+" and CheckID=="+serfHealth)
	isReadable := sh.filtered("catalog/nodes", "Node=="+filterString(node)) + " | grep -q Node"
	return onlyIf(isReadable+" && "+prints(passing, "[]"), sh.deregisterNode(node), "the node may be alive again")
}

// deregisterEmptyNode reports whether its command spares a node that has got a service. Consul lists a node's services
// only by a path, and of one namespace.
func (sh shell) deregisterEmptyNode(node string) (command string, isGuarded bool) {
	if !model.FitsPath(node) || sh.hasNamespaces {
		return sh.deregisterNode(node), false
	}
	isEmpty := sh.curl("catalog/node/"+url.PathEscape(node)) + " | grep -Eq " + quote(`"Services": ?\{\}`)
	return onlyIf(isEmpty, sh.deregisterNode(node), "the node has a service now, or is gone"), true
}

// deregisterExternal is for an instance without an agent, which nothing would bring back. Its node's checks count as its own.
func (sh shell) deregisterExternal(node string, s model.Service) string {
	condition := "Node==" + filterString(node) + " and (ServiceID==" + filterString(s.ID) + ` or ServiceID=="")`
	isCritical := sh.filtered("health/state/critical", condition, sh.namespaceOf(s)...) + " | grep -q CheckID"
	return onlyIf(isCritical, sh.deregisterFromCatalog(node, s), "the instance is no longer listed as critical")
}

// deregisterLeftover is for an instance that the asked agent lacks.
func (sh shell) deregisterLeftover(node string, s model.Service) string {
	onAgent := sh.filtered("agent/services", "ID=="+filterString(s.ID), sh.namespaceOf(s)...)
	return onlyIf(prints(onAgent, "{}"), sh.deregisterFromCatalog(node, s), "the agent may have the instance again")
}

func (sh shell) deregisterNode(node string) string {
	return sh.put("catalog/deregister", sh.placed(node))
}

// placed is the body of a write to the catalog, which no other datacenter takes for its own.
func (sh shell) placed(node string) map[string]string {
	body := map[string]string{"Node": node}
	if sh.datacenter != "" {
		body["Datacenter"] = sh.datacenter
	}
	return body
}

func (sh shell) deregisterFromCatalog(node string, s model.Service) string {
	body := sh.placed(node)
	body["ServiceID"] = s.ID
	return sh.put("catalog/deregister", sh.scoped(s, body))
}

// deregister removes a service from its agent. With ACLs it also removes the catalog's entry: before 1.15 an agent does
// that with the token that registered the service, which may be deleted. The agent may then have dropped the service already.
func (sh shell) deregister(node string, s model.Service) string {
	const refusal = `echo 'no agent was changed: this is another node, or the instance is not critical here' >&2`
	ifDead := "if " + sh.isCriticalOn(node, s) + "; then " + sh.deregisterFromAgent(s) + "; else " + refusal
	if !sh.hasACLs {
		return ifDead + "; false; fi"
	}
	isStillListed := sh.criticalChecks("health/state/critical", "Node=="+filterString(node), s) + " | grep -q CheckID"
	return ifDead + "; fi; if " + isStillListed + "; then " + sh.deregisterFromCatalog(node, s) + "; fi"
}

// isCriticalOn succeeds only if the agent is that of a node, and has a critical check of a service. An agent removes
// by ID alone, and other nodes have the same IDs. Unlike agent/self, this route needs no right beyond the removal's.
func (sh shell) isCriticalOn(node string, s model.Service) string {
	name, _ := json.Marshal(node) // a string cannot fail
	return sh.criticalChecks("agent/checks", "Status==critical", s) + " | grep -Eq " + quote(`"Node": ?`+printablePattern(string(name)))
}

// criticalChecks prints those checks of a service that a route has for a condition.
func (sh shell) criticalChecks(route, condition string, s model.Service) string {
	return sh.filtered(route, condition+" and ServiceID=="+filterString(s.ID), sh.namespaceOf(s)...)
}

// filtered prints what a route has for a condition, and for any more parameters.
func (sh shell) filtered(route, condition string, parameters ...string) string {
	args := []string{"-G"}
	for _, parameter := range append([]string{"filter=" + condition}, parameters...) {
		args = append(args, "--data-urlencode", quote(parameter))
	}
	return sh.curl(route, args...)
}

func (sh shell) namespaceOf(s model.Service) (parameters []string) {
	if !sh.hasNamespaces {
		return nil
	}
	return []string{"ns=" + cmp.Or(s.Namespace, model.DefaultScope)}
}

// filterString is for Consul's filters, whose strings are Go's but end at any quote.
func filterString(text string) string {
	return strings.NewReplacer(`\\`, `\x5c`, `\"`, `\x22`).Replace(strconv.Quote(text))
}

var unprintable = regexp.MustCompile(`[^\pL\pM\pN\pP\pS ]`)

// printablePattern matches a text, with any characters in the place of one that cannot be printed.
func printablePattern(text string) string {
	return unprintable.ReplaceAllString(regexp.QuoteMeta(text), `[^"]+`)
}

// deregisterFromAgent leaves an ID that no URL can carry to the agent's reaper, by a check that expires at once.
func (sh shell) deregisterFromAgent(s model.Service) string {
	if !model.FitsPath(s.ID) {
		return sh.put("agent/check/register", sh.scoped(s, map[string]string{
			"Name": "remove:" + s.ID, "ServiceID": s.ID, "TTL": "1s", "DeregisterCriticalServiceAfter": "1m",
		}))
	}
	args := []string{"services", "deregister", "-id=" + s.ID}
	if sh.hasNamespaces {
		args = append(args, "-namespace="+cmp.Or(s.Namespace, model.DefaultScope))
	}
	return sh.consul(args...)
}

func (sh shell) scoped(s model.Service, body map[string]string) map[string]string {
	if sh.hasNamespaces {
		body["Namespace"] = cmp.Or(s.Namespace, model.DefaultScope)
	}
	return body
}

// consul sets the variables that the user's environment lacks, or the command might reach another cluster.
func (sh shell) consul(args ...string) string {
	var words []string
	if o := sh.agent; !sh.isElsewhere {
		address := o.Address
		if o.HTTPS && !strings.Contains(address, "://") {
			address = sh.url()
		}
		for _, v := range [][2]string{
			{api.HTTPAddrEnvName, address}, {api.HTTPCAFile, o.CAFile}, {api.HTTPCAPath, o.CAPath}, {api.HTTPClientCert, o.CertFile},
			{api.HTTPClientKey, o.KeyFile}, {api.HTTPTLSServerName, o.TLSServerName}, {api.HTTPPartitionEnvName, o.Partition},
		} {
			if v[1] != os.Getenv(v[0]) {
				words = append(words, v[0]+"="+quote(v[1]))
			}
		}
	}
	words = append(words, "consul")
	for _, arg := range args {
		words = append(words, quote(arg))
	}
	return strings.Join(words, " ")
}

func (sh shell) put(route string, body map[string]string) string {
	if sh.agent.Partition != "" && sh.hasNamespaces {
		body["Partition"] = sh.agent.Partition
	}
	return sh.curl(route, "-X PUT -d", quote(printableJSON(body)))
}

// curl is for the calls that Consul's CLI lacks. The arguments are quoted already.
func (sh shell) curl(route string, args ...string) string {
	words, o := []string{"curl -fsS"}, sh.agent
	if sh.hasACLs {
		words = append(words, `-H "X-Consul-Token: $CONSUL_HTTP_TOKEN"`)
	}
	for _, file := range []struct{ flag, path, variable string }{
		{"--cacert", o.CAFile, api.HTTPCAFile}, {"--capath", o.CAPath, api.HTTPCAPath},
		{"--cert", o.CertFile, api.HTTPClientCert}, {"--key", o.KeyFile, api.HTTPClientKey},
	} {
		if file.path != "" && sh.isElsewhere { // the agents of a datacenter are taken to ask for the same
			words = append(words, fmt.Sprintf(`${%[2]s:+%[1]s "$%[2]s"}`, file.flag, file.variable))
		} else if file.path != "" {
			words = append(words, file.flag, quote(file.path))
		}
	}
	target := quote(sh.url() + "/v1/" + route)
	if sh.isElsewhere {
		target = `"${CONSUL_HTTP_ADDR:-` + consulapi.DefaultAddress + `}/v1/` + route + `"`
	} else if socket, isSocket := strings.CutPrefix(o.Address, consulapi.SocketScheme); isSocket {
		words = append(words, "--unix-socket", quote(socket))
	}
	return strings.Join(append(append(words, args...), target), " ")
}

func (sh shell) url() string {
	base, _ := consulapi.BaseURL(sh.agent.Address, sh.agent.HTTPS) // the agent was reached by it
	return base.String()
}

func printableJSON(body map[string]string) string {
	encoded, _ := json.Marshal(body) // strings cannot fail
	var text strings.Builder
	for _, r := range string(encoded) {
		if unicode.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// plainWord needs no quotes. zsh expands a leading "=".
var plainWord = regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
