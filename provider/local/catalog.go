// Package local is a service catalog for one host, inside the process. It runs
// checks and behaves as a Consul agent does. It never clusters.
package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/probe"
)

// Options configure a [Catalog]. The zero value keeps everything in memory.
type Options struct {
	// Node is what hooks and clients see. The defaults are the host's name and "dc1".
	Node model.Node
	// Store, if set, gets every change before it is served, and Stored is what it held at the start.
	Store  Store
	Stored map[string]json.RawMessage
	// ProbeTLS, if set, returns what a probe of a host trusts and presents, or nil for the system's authorities alone.
	ProbeTLS func(host string) *tls.Config
}

// Store keeps records by key. Put and Delete return once the change is durable.
type Store interface {
	Put(key string, record json.RawMessage) error
	Delete(key string) error
}

// Catalog is a [model.Provider] and a [model.HealthProvider]. It is safe for concurrent use.
type Catalog struct {
	node   model.Node
	nodeID string
	store  Store
	prober probe.Prober
	// life ends the probes in flight.
	life   context.Context
	end    context.CancelFunc
	probes sync.WaitGroup

	mu sync.Mutex
	// services has the node itself under "", so that its checks have an owner too.
	services map[string]*service
	checks   map[string]*check
	// byName is in lower case; aliases are by the ID of the service that they follow.
	byName  index[*service]
	aliases index[*check]
	// stale has the services whose stored records differ from what is served, after a crash or a write that failed halfway.
	stale map[string]bool
	// version counts the changes from the time of the start, so that a restart does not
	// repeat one. changed is closed at the next change.
	version uint64
	changed chan struct{}
}

type service struct {
	model.Service
	checks []*check
	// nested is set for a sidecar that goes with its parent.
	nested bool
}

// index is a set of values for each key.
type index[T comparable] map[string]map[T]bool

func (x index[T]) add(key string, value T) {
	if x[key] == nil {
		x[key] = map[T]bool{}
	}
	x[key][value] = true
}

func (x index[T]) remove(key string, value T) {
	delete(x[key], value)
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

var (
	_ model.Provider       = (*Catalog)(nil)
	_ model.HealthProvider = (*Catalog)(nil)
)

// New restores a catalog and starts its checks. The caller must Close it.
func New(opts Options) (*Catalog, error) {
	host, _ := os.Hostname()
	c := &Catalog{
		node: opts.Node, store: opts.Store, prober: probe.Prober{TLS: opts.ProbeTLS}, nodeID: newID(), version: uint64(max(time.Now().UnixMicro(), 1)), changed: make(chan struct{}), stale: map[string]bool{},
		services: map[string]*service{"": {}}, checks: map[string]*check{}, byName: index[*service]{}, aliases: index[*check]{},
	}
	c.node.Name, c.node.Datacenter = cmp.Or(c.node.Name, host), cmp.Or(c.node.Datacenter, "dc1")
	c.node.Address = cmp.Or(c.node.Address, "127.0.0.1")
	c.life, c.end = context.WithCancel(context.Background())

	c.mu.Lock()
	err := c.restore(opts.Stored)
	if err == nil && opts.Stored[recordKey("")] == nil {
		err = c.save(c.services[""].draft())
	}
	if err == nil {
		_ = c.saveStale() // a full disk is no reason not to start, and the next write tries again
	}
	c.mu.Unlock()
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// Close stops the checks. Later writes fail.
func (c *Catalog) Close() {
	c.mu.Lock()
	c.end()
	for _, k := range c.checks {
		k.stop()
	}
	c.mu.Unlock()
	c.probes.Wait()
}

// NodeID identifies the catalog for as long as its store lasts.
func (c *Catalog) NodeID() string { return c.nodeID }

// Environment implements [model.Provider]. There is no Consul version.
func (c *Catalog) Environment(context.Context) (model.Environment, error) {
	return model.Environment{Node: c.node}, nil
}

// Wait blocks while the catalog is at a version and ctx lasts, and returns the version then.
// No version is 0, so that never blocks.
func (c *Catalog) Wait(ctx context.Context, version uint64) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if changed := c.changed; c.version == version {
		c.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return c.version
}

// announce wakes readers, and the aliases of a service that has changed.
func (c *Catalog) announce(serviceID string) {
	c.version++
	close(c.changed)
	c.changed = make(chan struct{})
	affected := c.aliases // the node's checks count for every service
	if serviceID != "" {
		affected = index[*check]{serviceID: c.aliases[serviceID]}
	}
	for target, aliases := range affected {
		for alias := range aliases {
			c.follow(alias, target)
		}
	}
}
