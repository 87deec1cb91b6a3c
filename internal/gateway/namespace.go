package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

const (
	// maxTokens bounds the tokens whose namespaces are remembered.
	maxTokens = 4096
	// brieflyWait is how long a call that needs no server waits for one to tell its token's namespace.
	brieflyWait = time.Second
)

// tokenNamespaces go by the digest of a token, whose namespace never changes. The zero value is ready.
type tokenNamespaces struct {
	mu       sync.Mutex
	byDigest map[[sha256.Size]byte]string
}

func (t *tokenNamespaces) get(token core.Secret) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byDigest[sha256.Sum256([]byte(token))]
}

func (t *tokenNamespaces) put(token core.Secret, namespace string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byDigest == nil || len(t.byDigest) >= maxTokens {
		t.byDigest = map[[sha256.Size]byte]string{}
	}
	t.byDigest[sha256.Sum256([]byte(token))] = namespace
}

// enter sets the namespace and the partition that Consul would use for the call, given those of its
// body. The URL comes next, then a header, and on Enterprise the token and the agent's own partition.
func (c *call) enter(namespace, partition string) error {
	query := c.r.URL.Query()
	namespace = cmp.Or(namespace, query.Get("ns"), c.r.Header.Get("X-Consul-Namespace"))
	if err := c.learnNode(); err != nil {
		return err
	}
	if !c.Host.Provider().HasNamespaces() {
		c.namespace, c.partition = strings.ToLower(namespace), partition
		return nil
	}
	if namespace == "" {
		var err error
		if namespace, err = c.namespaceOfToken(); err != nil {
			return err
		}
	}
	c.namespace = strings.ToLower(namespace)
	c.partition = cmp.Or(partition, query.Get("partition"), c.r.Header.Get("X-Consul-Partition"), c.Host.Environment().Partition)
	return nil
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

func (c *call) namespaceOfToken() (string, error) {
	token := c.token()
	if token == "" {
		return model.DefaultScope, nil
	}
	if known := c.tokenNamespaces.get(token); known != "" {
		return known, nil
	}
	query := url.Values{"stale": {""}}
	if c.r.URL.Query().Get("token") != "" {
		query.Set("token", string(token))
	}
	reader := *c
	reader.lane = proxy.Reads // it needs a server, and must not take the place of a call that does not
	answer, err := reader.sendQuery(http.MethodGet, "/v1/acl/token/self", query, nil)
	var self struct{ Namespace string }
	if isACLsOff(err) {
		return model.DefaultScope, nil
	} else if err == nil {
		err = json.Unmarshal(answer, &self)
	}
	if err != nil {
		return "", err
	}
	namespace := cmp.Or(self.Namespace, model.DefaultScope)
	c.tokenNamespaces.put(token, namespace)
	return namespace, nil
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
func (c *call) ref(id string) core.Ref {
	return core.Ref{ID: id, Namespace: c.namespace, Partition: c.partition, Token: c.token()}
}
