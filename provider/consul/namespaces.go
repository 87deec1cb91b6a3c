package consul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// namespacesAge is how long the servers' list of namespaces is used. Asking for it at each resync would load them.
const namespacesAge = 5 * time.Minute

// namespaces are those that a listing covers, since an agent lists only one at a time.
type namespaces struct {
	mu sync.Mutex
	// existing are the servers', as of fetched.
	existing []string
	fetched  time.Time
	// inUse have had a service of late. An agent takes one in a namespace that the servers lack.
	inUse map[string]time.Time
}

func (n *namespaces) use(namespace string) {
	if namespace == "" {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.inUse == nil {
		n.inUse = map[string]time.Time{}
	}
	n.inUse[namespace] = time.Now()
}

// listed ends the use of the namespaces that were empty in a listing, and have not been used since it began.
func (n *namespaces) listed(began time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.inUse, func(_ string, used time.Time) bool { return used.Before(began) })
}

// scopeOf applies the defaults, so that Consul infers nothing from a token. The community edition refuses even the word "default".
func (p *Provider) scopeOf(namespace, partition string) (string, string) {
	a := p.known()
	choose := func(own, configured, learnt string) string {
		if own == model.DefaultScope && configured == "" && !a.enterprise && !p.opts.Relay {
			return ""
		}
		if !a.enterprise {
			learnt = ""
		}
		return cmp.Or(own, configured, learnt)
	}
	return choose(namespace, p.opts.Namespace, a.namespace), choose(partition, p.opts.Partition, a.partition)
}

// learnNamespace finds where services go that name no namespace. Nothing may be written while that is unknown.
func (p *Provider) learnNamespace(ctx context.Context) error {
	if a := p.known(); !a.enterprise || a.namespace != "" || p.opts.Namespace != "" {
		return nil
	}
	namespace, err := p.namespaceOf(ctx, p.credentials.Load().token)
	if err != nil {
		return fmt.Errorf("the namespace of the token is not known, and consul.namespace is not set: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.agent.namespace = namespace
	return nil
}

// namespaceOf tells of the agent's default token if there is no other.
func (p *Provider) namespaceOf(ctx context.Context, token model.Secret) (string, error) {
	self, err := p.as(token).Self(ctx, consulapi.Stale)
	if consulapi.ACLsOff(err) || token == "" && consulapi.IsAnonymous(err) {
		err = nil
	}
	return cmp.Or(self.Namespace, model.DefaultScope), err
}

// partitionOfToken tells the agent's partition to a token that may not read the agent. It is empty for
// a token of the default partition, which is the only kind that works in others.
func (p *Provider) partitionOfToken(ctx context.Context) string {
	self, err := p.as("").Self(ctx, consulapi.Stale)
	if err != nil || self.Partition == model.DefaultScope {
		return ""
	}
	return self.Partition
}

// fetchNamespaces returns those that the token may see. Only Enterprise has the route.
func (p *Provider) fetchNamespaces(ctx context.Context) (names []string, _ error) {
	var listed []struct{ Name string }
	_, err := p.as("").Read(ctx, consulapi.Stale, "namespaces", nil, &listed)
	for _, namespace := range listed {
		names = append(names, namespace.Name)
	}
	return names, err
}

// everyNamespace returns those to list, or one empty name for an agent that has none. While the servers are away the last answer
// stands. A namespace that is missed costs no removal, and a service in it is found by the read before its write.
func (p *Provider) everyNamespace(ctx context.Context) []string {
	own, _ := p.scopeOf("", "")
	if own == "" {
		return []string{""}
	}
	n := &p.namespaces
	n.mu.Lock()
	isDue := time.Since(n.fetched) > namespacesAge
	n.mu.Unlock()
	var fetched []string
	if isDue {
		var err error
		fetched, err = p.fetchNamespaces(ctx)
		isDue = err == nil || consulapi.Status(err) == http.StatusForbidden
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if isDue {
		n.existing, n.fetched = fetched, time.Now()
	}
	names := slices.AppendSeq(append([]string{strings.ToLower(own)}, n.existing...), maps.Keys(n.inUse))
	slices.Sort(names)
	return slices.Compact(names)
}
