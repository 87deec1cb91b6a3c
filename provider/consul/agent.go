package consul

import (
	"context"
	"net/http"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/policy-registrar/registrar/core"
)

// The first versions with what the provider itself uses.
var (
	sinceHeartbeatBody = parseVersion("0.6.4")
	sinceInlineCheckID = parseVersion("0.8.4")
	sinceMeta          = parseVersion("1.0.7")
	sinceServiceHealth = parseVersion("1.5.0")
)

// The wait before asking again for what the token may not read doubles between these.
// The agent logs every refusal, but one that has just started refuses a good token too.
const firstPause, longestPause = 5 * time.Second, 5 * time.Minute

// agent is what has been learnt about the agent.
type agent struct {
	node core.Node
	// version is nil while unknown; the agent is then taken to be recent.
	version    *version.Version
	enterprise bool
	// forbidsScripts is false while unknown.
	forbidsScripts bool
	connections    int
	askAgain       time.Time
	pause          time.Duration
}

func unknownAgent() agent {
	host, _ := os.Hostname()
	return agent{node: core.Node{Name: host}}
}

func (a agent) has(since *version.Version) bool {
	return a.version == nil || a.version.GreaterThanOrEqual(since)
}

var versionPattern = regexp.MustCompile(`^v?(\d+\.\d+\.\d+)`)

// parseVersion drops whatever follows the three numbers, and returns nil without them.
func parseVersion(text string) *version.Version {
	match := versionPattern.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	v, _ := version.NewVersion(match[1])
	return v
}

func (p *Provider) known() agent {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.agent
}

// Known returns the environment as last learnt or stated, without asking the agent.
func (p *Provider) Known() core.Environment {
	a := p.known()
	env := core.Environment{Node: a.node}
	if a.version != nil {
		env.ConsulVersion = a.version.String()
	}
	return env
}

// ConnectionLimit returns the agent's http_max_conns_per_client, or 0 while it is unknown.
func (p *Provider) ConnectionLimit() int { return p.known().connections }

// Environment implements [core.Provider]. A token without agent:read is no error.
func (p *Provider) Environment(ctx context.Context) (core.Environment, error) {
	a := p.known()
	if time.Now().Before(a.askAgain) {
		return p.Known(), nil
	}
	var self struct {
		Config      struct{ NodeName, Datacenter, Version string }
		Member      struct{ Addr string }
		DebugConfig struct {
			EnableRemoteScriptChecks *bool
			HTTPMaxConnsPerClient    int
		}
		Meta map[string]string
	}
	switch err := p.get(ctx, request{path: "agent/self"}, &self); {
	case err == nil:
		a.node = core.Node{Name: self.Config.NodeName, Datacenter: self.Config.Datacenter, Meta: self.Meta, Address: self.Member.Addr}
		a.pause, a.connections = 0, self.DebugConfig.HTTPMaxConnsPerClient
		scripts := self.DebugConfig.EnableRemoteScriptChecks
		a.forbidsScripts = scripts != nil && !*scripts
	case hasStatus(err, http.StatusForbidden):
		// From 1.16 the version needs no rights. A token that is not found may be a passing outage.
		var open struct{ HumanVersion string }
		if p.get(ctx, request{path: "agent/version"}, &open) == nil {
			self.Config.Version = open.HumanVersion
		}
		if !strings.Contains(err.Error(), "ACL not found") {
			a.pause = min(max(2*a.pause, firstPause), longestPause)
			a.askAgain = time.Now().Add(a.pause)
		}
	default:
		return p.Known(), err
	}

	if reported := parseVersion(self.Config.Version); reported != nil {
		a.enterprise = strings.Contains(self.Config.Version, "+ent")
		if p.opts.Version == "" {
			a.version = reported
		}
	}
	p.mu.Lock()
	p.agent = a
	p.mu.Unlock()
	return p.Known(), nil
}
