package gateway

import (
	"cmp"
	"context"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// enter sets the namespace and the partition that Consul would use for the call, given those of its
// body. The URL comes next, then a header, and on Enterprise the token and the agent's own partition.
func (c *call) enter(namespace, partition string) error {
	if err := c.learnNode(); err != nil {
		return err
	}
	if c.Host.Provider().HasNamespaces() { // the community edition ignores these
		c.settleAlias("namespace", "ns")
		c.settleAlias("ap", "partition")
	}
	query := c.r.URL.Query()
	namespace = cmp.Or(namespace, query.Get("ns"), c.r.Header.Get("X-Consul-Namespace"))
	if !c.Host.Provider().HasNamespaces() {
		c.namespace, c.partition = strings.ToLower(namespace), partition
		return nil
	}
	if namespace == "" {
		token, err := c.lookUpToken(anyAge)
		if err != nil {
			return err
		}
		namespace = token.namespace
	}
	c.namespace = strings.ToLower(namespace)
	c.partition = cmp.Or(partition, query.Get("partition"), c.r.Header.Get("X-Consul-Partition"), c.Host.Environment().Partition)
	return nil
}

// enterTransaction sets the place of the operations that name none. For those, Consul looks
// neither at the URL nor at the headers, and does not take the agent's partition.
func (c *call) enterTransaction() error {
	if err := c.learnNode(); err != nil || !c.Host.Provider().HasNamespaces() {
		return err
	}
	token, err := c.lookUpToken(anyAge)
	if err == nil {
		c.namespace, c.partition = token.namespace, model.DefaultScope
	}
	return err
}

// settleAlias moves a parameter of the call from a name that only some versions of Consul know to the one
// that all do, so that the agent writes where the gateway has judged. The alias wins, as "datacenter" does in Consul.
func (c *call) settleAlias(alias, name string) {
	query := c.r.URL.Query()
	if value := query.Get(alias); value != "" {
		query.Set(name, value)
		query.Del(alias)
		c.r.URL.RawQuery = query.Encode()
	}
}

// tryToEnter is enter for a call that must pass without the servers. It reports whether the namespace is known.
func (c *call) tryToEnter() bool {
	hurried := *c
	var cancel context.CancelFunc
	if c.Host.Provider().HasNamespaces() {
		hurried.ctx, cancel = context.WithTimeout(c.ctx, brieflyWait)
		defer cancel()
	}
	err := hurried.enter("", "")
	c.namespace, c.partition = hurried.namespace, hurried.partition
	return err == nil
}

// within returns the call as it bears on another place, for a write that has several.
func (c *call) within(namespace, partition string) *call {
	inner := *c
	inner.namespace, inner.partition = namespace, partition
	return &inner
}

// scoped returns an ID in the namespace of the call.
func (c *call) scoped(id string) model.ScopedID { return model.NewScopedID(c.namespace, id) }

// ref finds a service in the namespace of the call, with the caller's token.
func (c *call) ref(id string) model.Ref {
	return model.Ref{ID: id, Namespace: c.namespace, Partition: c.partition, Token: c.token()}
}
