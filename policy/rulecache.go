package policy

import (
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

// constants are the values of one policy's constants. After the load they are only read, so evaluations share them.
type constants struct {
	// silent lacks those that may call print.
	all, silent topdown.VirtualCache
}

func newConstants() *constants {
	return &constants{all: topdown.NewVirtualCache(), silent: topdown.NewVirtualCache()}
}

func (c *constants) put(path ast.Ref, value *ast.Term, prints bool) {
	c.all.Put(path, value)
	if !prints {
		c.silent.Put(path, value)
	}
}

// newCache returns the cache of rules for one evaluation. c may be nil.
func (c *constants) newCache(isPrinting bool) topdown.VirtualCache {
	own := topdown.NewVirtualCache()
	switch {
	case c == nil:
		return own
	case isPrinting:
		return &ruleCache{VirtualCache: own, constants: c.silent}
	}
	return &ruleCache{VirtualCache: own, constants: c.all}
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
