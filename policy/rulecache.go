package policy

import (
	"sync/atomic"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// constants are those of one policy.
type constants struct {
	values *atomic.Pointer[constantValues]
	// retry starts the second try for those that the load had no time for. It is nil if there are none.
	retry func()
}

// newCache returns the cache of rules for one evaluation. c may be nil.
func (c *constants) newCache(isPrinting bool) topdown.VirtualCache {
	if c == nil {
		return topdown.NewVirtualCache()
	}
	return c.values.Load().newCache(isPrinting)
}

// noteTimeout is told of an evaluation that has run out of time. c may be nil.
func (c *constants) noteTimeout() {
	if c != nil && c.retry != nil {
		c.retry()
	}
}

// constantValues are only read once they are computed, so evaluations share them.
type constantValues struct {
	// silent lacks those that may call print.
	all, silent topdown.VirtualCache
	// lacksLate is set if the time has run out for any.
	lacksLate bool
}

func newConstantValues() *constantValues {
	return &constantValues{all: topdown.NewVirtualCache(), silent: topdown.NewVirtualCache()}
}

func (v *constantValues) put(path ast.Ref, value *ast.Term, prints bool) {
	v.all.Put(path, value)
	if !prints {
		v.silent.Put(path, value)
	}
}

func (v *constantValues) newCache(isPrinting bool) topdown.VirtualCache {
	cache := &ruleCache{VirtualCache: topdown.NewVirtualCache(), constants: v.all}
	if isPrinting {
		cache.constants = v.silent
	}
	return cache
}

// ruleCache is OPA's cache of one evaluation, with the constants in it from the start.
type ruleCache struct {
	topdown.VirtualCache
	constants topdown.VirtualCache
	// withs counts the `with` that are in force. Any may replace what a constant reads.
	withs int
}

func (c *ruleCache) Push() {
	c.withs++
	c.VirtualCache.Push()
}

func (c *ruleCache) Pop() {
	c.withs--
	c.VirtualCache.Pop()
}

func (c *ruleCache) Get(ref ast.Ref) (value *ast.Term, isUndefined bool) {
	if _, isCall := ref[0].Value.(ast.Ref); !isCall && c.withs == 0 {
		if value, isUndefined = c.constants.Get(ref); value != nil || isUndefined {
			return value, isUndefined
		}
	}
	return c.VirtualCache.Get(ref)
}
