package catalog

import (
	"context"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// A process that has left is awaited, since it may only be restarting. But Consul has already waited for a leader
// whose session ran out, and statuses stood still meanwhile, so its successor does not wait again. A session also ends
// at once, when its process resigns or its agent leaves or fails. Only signs that neither has happened cut the wait.

// resignedKey has the session of the last leader that gave up its lock.
const resignedKey = "/resigned"

// resignTime bounds what the end of a term waits for Consul.
const resignTime = time.Second

// noteResignation comes before the lock is released. It writes nothing if the session is over.
func (p *Provider) noteResignation(ctx context.Context, f fence) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTime)
	defer cancel()
	_, _ = p.client.Do(ctx,
		consulapi.Op{Verb: "check-session", Key: f.key, Session: f.session},
		consulapi.Op{Verb: "set", Key: f.key + resignedKey, Value: []byte(f.session)})
}

// reign is another process's hold on the lock, with the key of its notice and the node of its agent.
type reign struct{ session, key, node string }

// follow returns the reign on a board, given the last. A leader's notice may end before its lock.
func (last reign) follow(b *board) reign {
	for _, other := range b.peers {
		if b.lock.Session != "" && other.Name == b.leader() {
			return reign{b.lock.Session, other.key, other.Node}
		}
	}
	if b.lock.Session == last.session {
		return last
	}
	return reign{}
}

// hasExpired reports whether a board is the first after the session of a reign ran out.
func (p *Provider) hasExpired(ctx context.Context, last reign, b *board) bool {
	if last.node == "" || b.lock.Session == last.session || b.resigned == last.session {
		return false
	}
	checks, err := p.client.ListNodeChecks(ctx, consulapi.Leader, last.node, nil)
	return err == nil && slices.ContainsFunc(checks, func(c consulwire.DefinedCheck) bool {
		return c.Model().ID == agentCheck && c.Model().Status == model.Passing
	})
}

// awaitsOne reports whether a process that has left may still be back with a result.
func (g *group) awaitsOne(grace time.Duration) bool {
	return g.isMissingOne(grace) && (g.expired == "" || g.board.has(g.expired) || len(g.board.peers)+2 < g.board.record.Processes)
}
