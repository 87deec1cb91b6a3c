package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

// The first versions with what the provider itself uses.
var (
	sinceHeartbeatBody = parseVersion("0.6.4")
	sinceInlineCheckID = parseVersion("0.8.4")
	sinceMeta          = parseVersion("1.0.7")
	sinceServiceHealth = parseVersion("1.5.0")
)

// refusalBackoff is the wait before asking again for what the token may not read.
// The agent logs every refusal, but one that has just started refuses a good token too.
var refusalBackoff = backoff.Policy{First: 5 * time.Second, Limit: time.Minute}

// agent is what has been learnt about the agent.
type agent struct {
	node model.Node
	// refusal says why the node has never been read. It is empty until the agent has been asked.
	refusal string
	// version is nil while unknown; the agent is then taken to be recent.
	version    *version.Version
	enterprise bool
	// partition is the agent's, and namespace that of the token. Both are empty while unknown.
	partition, namespace string
	// forbidsScripts is false while unknown.
	forbidsScripts bool
	connections    int
	askAgain       time.Time
	refusals       int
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

func isEnterprise(version string) bool { return strings.Contains(version, "+ent") }

func (p *Provider) known() agent {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.agent
}

// Known returns the environment as last learnt or stated, without asking the agent.
func (p *Provider) Known() model.Environment {
	a := p.known()
	env := model.Environment{Node: a.node, Refusal: a.refusal}
	if a.version != nil {
		env.ConsulVersion = a.version.String()
	}
	env.Namespace, env.Partition = p.scopeOf("", "")
	return env
}

// HasNamespaces reports whether the agent is known to be Consul Enterprise.
func (p *Provider) HasNamespaces() bool { return p.known().enterprise }

// ConnectionLimit returns the agent's http_max_conns_per_client, or 0 while it is unknown.
func (p *Provider) ConnectionLimit() int { return p.known().connections }

// Environment implements [model.Provider]. A token that may not read the agent is no error, but a Refusal.
func (p *Provider) Environment(ctx context.Context) (model.Environment, error) {
	err := p.learnAgent(ctx)
	if err == nil {
		err = p.learnNamespace(ctx)
	}
	return p.Known(), err
}

func isUnknownToken(err error) bool {
	return consulapi.Says(err, http.StatusForbidden, "ACL not found")
}

func (p *Provider) learnAgent(ctx context.Context) error {
	a := p.known()
	if time.Now().Before(a.askAgain) {
		return nil
	}
	var self struct {
		Config      struct{ NodeName, Datacenter, Version, Partition string }
		Member      struct{ Addr string }
		DebugConfig struct {
			EnableRemoteScriptChecks *bool
			HTTPMaxConnsPerClient    int
		}
		Meta map[string]string
	}
	switch err := p.as("").ReadAgent(ctx, "self", &self); {
	case err == nil:
		a.node = model.Node{Name: self.Config.NodeName, Datacenter: self.Config.Datacenter, Meta: self.Meta, Address: self.Member.Addr}
		a.refusal, a.refusals, a.partition, a.connections = "", 0, self.Config.Partition, self.DebugConfig.HTTPMaxConnsPerClient
		scripts := self.DebugConfig.EnableRemoteScriptChecks
		a.forbidsScripts = scripts != nil && !*scripts
	case consulapi.Status(err) == http.StatusForbidden:
		// From 1.16 the version needs no rights. A token that is not found may be a passing outage.
		var open struct{ HumanVersion string }
		if p.as("").ReadAgent(ctx, "version", &open) == nil {
			self.Config.Version = open.HumanVersion
		} else if _, err := p.fetchNamespaces(ctx); err == nil {
			a.enterprise = true
		}
		if isUnknownToken(err) {
			a.refusal = "Consul does not know registrar's token"
		} else {
			a.refusal = "registrar's token lacks agent:read"
			a.refusals++
			a.askAgain = time.Now().Add(refusalBackoff.After(a.refusals))
		}
	case errors.Is(err, consulapi.ErrUnlikeConsul):
		return fmt.Errorf("%s: %w", p.opts.Address, err)
	default:
		return err
	}

	if reported := parseVersion(self.Config.Version); reported != nil {
		a.enterprise = isEnterprise(self.Config.Version)
		if p.opts.Version == "" {
			a.version = reported
		}
	}
	if a.enterprise && a.refusal != "" && a.partition == "" {
		a.partition = p.partitionOfToken(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	a.namespace = p.agent.namespace                       // another call may have learnt it meanwhile
	if a.refusal != "" && p.agent.node.Datacenter != "" { // what was read stands
		a.node, a.refusal = p.agent.node, ""
	}
	p.agent = a
	return nil
}
