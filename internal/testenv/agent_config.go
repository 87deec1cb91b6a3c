package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/policy-registrar/registrar/internal/testenv/modern"
)

// configure returns the agent's configuration in the words of its real version, and sets its addresses.
func (a *Agent) configure() string {
	a.Address = fmt.Sprintf("127.0.0.1:%d", a.ports[0])
	config := `node_name = "lab"
		node_id = "00000000-0000-0000-0000-00000000000a"
	`
	if a.member != nil {
		config = a.member.config()
	}
	config += `bind_addr = "127.0.0.1"
		client_addr = "127.0.0.1"
		disable_update_check = true
		log_level = "warn"
	`
	if a.opts.Socket {
		a.Address = "unix://" + filepath.Join(a.dir, "http.sock")
		config += fmt.Sprintf("addresses { http = %q }\n", a.Address)
	}
	if a.isEnterprise() && a.since("1.16") {
		config += "reporting { license { enabled = false } }\n"
	}
	return config + a.tlsConfig() + a.aclConfig() + a.portsConfig()
}

func (a *Agent) tlsConfig() string {
	tls := a.opts.TLS
	if tls == nil {
		return ""
	}
	a.TLSAddress = fmt.Sprintf("https://127.0.0.1:%d", a.ports[3])
	files := fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\n", tls.CA, tls.Cert, tls.Key)
	if a.since("1.12") {
		return fmt.Sprintf("tls { https {\n%sverify_incoming = %t\n} }\n", files, a.opts.MutualTLS)
	}
	return fmt.Sprintf("%sverify_incoming_https = %t\n", files, a.opts.MutualTLS)
}

func (a *Agent) aclConfig() string {
	if !a.opts.ACLs {
		return ""
	}
	management := "master"
	if a.since("1.11") {
		management = "initial_management"
	}
	return fmt.Sprintf("primary_datacenter = \"dc1\"\nacl { enabled = true, default_policy = \"deny\", tokens { %s = %[2]q, agent = %[2]q } }\n", management, RootToken)
}

// portsConfig turns off every port that has a fixed default and that the test has not asked for.
func (a *Agent) portsConfig() string {
	https, dns, more := -1, -1, ""
	if a.opts.TLS != nil {
		https = a.ports[3]
	}
	if a.opts.DNS {
		dns, a.DNSAddress = a.ports[4], fmt.Sprintf("127.0.0.1:%d", a.ports[4])
	}
	if a.since("1.14") {
		more = ", grpc_tls = -1"
	}
	return fmt.Sprintf("ports { http = %d, https = %d, serf_lan = %d, server = %d, dns = %d, grpc = -1, serf_wan = -1%s }\n",
		a.httpPort(), https, a.ports[1], a.ports[2], dns, more)
}

// httpPort is the real agent's own.
func (a *Agent) httpPort() int {
	if a.Played != nil {
		return a.ports[5]
	}
	return a.ports[0]
}

// environment passes on nothing of the user's Consul but a licence.
func (a *Agent) environment() []string {
	env := []string{"CHECKPOINT_DISABLE=1", "OPTOUT_LICENSE_REPORTING=true"}
	for _, name := range []string{"PATH", "CONSUL_LICENSE", "CONSUL_LICENSE_PATH"} {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// program is a Consul binary.
type program struct{ binary, version string }

func (p program) since(line string) bool { return modern.AtLeast(p.version, line) }

func (p program) isEnterprise() bool { return strings.Contains(p.version, "+ent") }
