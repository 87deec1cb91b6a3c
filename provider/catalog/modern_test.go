package catalog_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/internal/testenv/modern"
	"github.com/policy-registrar/registrar/provider/catalog"
)

func TestALeaderWritesInItsAgentsPartitionWithATokenOfAnyNamespace(t *testing.T) {
	l := newLab(t, testenv.AgentOptions{As: modern.Enterprise, ACLs: true})
	if l.agent.Played == nil {
		t.Skip("only a played server can be of another partition")
	}
	l.agent.Played.MoveTo("team")
	l.agent.CreateNamespaces(t, "prod")
	l.token = model.Secret(l.agent.TokenIn(t, "prod", "leader", `namespace_prefix "" {
		node_prefix "" { policy = "write" }
		service_prefix "" { policy = "write" }
		session_prefix "" { policy = "write" }
		key_prefix "" { policy = "write" }
	}`).SecretID)
	l.run("a", entry("n", "db", idle("alive")))
	testenv.Eventually(t, "prod has the service", func() bool {
		services, _, _ := l.agent.Catalog().Service("db", "", &api.QueryOptions{Namespace: "prod"})
		return len(services) == 1
	})
}

// limitedConsul has an empty catalog, and turns each transaction away after a timeout of retries.
type limitedConsul struct {
	status       int
	transactions atomic.Int64
}

func (*limitedConsul) Environment(context.Context) (model.Environment, error) {
	return model.Environment{}, nil
}

func (c *limitedConsul) Call(_ context.Context, _, path string, _ url.Values, _ any) ([]byte, uint64, error) {
	if path != "txn" {
		return []byte("null"), 1, nil
	}
	c.transactions.Add(1)
	time.Sleep(10 * time.Second)
	return nil, 0, &consulapi.Error{Status: c.status, Text: "rate limit exceeded"}
}

func TestARateLimitDoesNotSplitATransaction(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			limited := &limitedConsul{status: status}
			p := catalog.New(limited, catalog.Options{})
			var commits sync.WaitGroup
			for i := range 30 {
				e := entry("n", fmt.Sprint("s", i))
				commits.Go(func() {
					err := p.Commit(t.Context(), model.CatalogChange{Node: *e.Node, Ref: e.Service.Ref(), Service: &e.Service})
					if consulapi.Status(err) != status {
						t.Errorf("got %v", err)
					}
				})
				synctest.Wait() // the first goes alone, and the others gather behind it
			}
			commits.Wait()
			if n := limited.transactions.Load(); n != 2 {
				t.Errorf("a %d led to %d transactions", status, n)
			}
		})
	}
}
