package stale

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/provider/consul"
)

// shell writes commands for a POSIX shell. Each is one line of printable characters, and holds no token.
type shell struct {
	// agent is the one that was asked. It is nil for a command that is run on another node.
	agent                  *consul.Options
	hasACLs, hasNamespaces bool
}

// forceLeave returns "" for a name that Consul's API cannot take.
func (sh shell) forceLeave(node string) string {
	switch {
	case !model.FitsPath(node):
		return ""
	case strings.HasPrefix(node, "-"):
		return sh.consul("force-leave", "-prune", "--", node)
	}
	return sh.consul("force-leave", "-prune", node)
}

func (sh shell) deregisterNode(node string) string {
	return sh.curl("catalog/deregister", map[string]string{"Node": node})
}

func (sh shell) deregisterFromCatalog(node string, s model.Service) string {
	return sh.curl("catalog/deregister", sh.scoped(s, map[string]string{"Node": node, "ServiceID": s.ID}))
}

// deregister removes a service from its agent. With ACLs it also removes the catalog's entry: before 1.15 an agent does
// that with the token that registered the service, which may be deleted. The agent may then have dropped the service already.
func (sh shell) deregister(node string, s model.Service) string {
	if !sh.hasACLs {
		return sh.deregisterFromAgent(s)
	}
	return sh.deregisterFromAgent(s) + " 2>&1 | grep -v 'Unknown service'; " + sh.deregisterFromCatalog(node, s)
}

// deregisterFromAgent leaves an ID that no URL can carry to the agent's reaper, by a check that expires at once.
func (sh shell) deregisterFromAgent(s model.Service) string {
	if !model.FitsPath(s.ID) {
		return sh.curl("agent/check/register", sh.scoped(s, map[string]string{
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
	if o := sh.agent; o != nil {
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

// curl is for the calls that Consul's CLI lacks.
func (sh shell) curl(route string, body map[string]string) string {
	words := []string{"curl -fsS -X PUT"}
	if sh.hasACLs {
		words = append(words, `-H "X-Consul-Token: $CONSUL_HTTP_TOKEN"`)
	}
	target := `"${CONSUL_HTTP_ADDR:-` + consulapi.DefaultAddress + `}/v1/` + route + `"`
	if o := sh.agent; o != nil {
		target = quote(sh.url() + "/v1/" + route)
		var socket string
		if rest, isSocket := strings.CutPrefix(o.Address, consulapi.SocketScheme); isSocket {
			socket = rest
		}
		for _, flag := range [][2]string{{"--unix-socket", socket}, {"--cacert", o.CAFile}, {"--capath", o.CAPath}, {"--cert", o.CertFile}, {"--key", o.KeyFile}} {
			if flag[1] != "" {
				words = append(words, flag[0], quote(flag[1]))
			}
		}
		if o.Partition != "" && sh.hasNamespaces {
			body["Partition"] = o.Partition
		}
	}
	return strings.Join(append(words, "-d", quote(printableJSON(body)), target), " ")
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
