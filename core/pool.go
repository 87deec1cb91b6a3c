package core

import "sync"

// pool runs work for keys on a bounded number of goroutines, one at a time per
// key. Retries wait behind first attempts and get at most half of the workers,
// so that services which hang cannot crowd out the rest.
//
// Every method, and work, is called with mu held.
type pool struct {
	mu    *sync.Mutex
	limit int
	work  func(key)
	// done is called after work, once the key can be queued again.
	done func(key)

	first, retries    []key
	pending           map[key]bool
	running, retrying int
	closed            bool
	workers           sync.WaitGroup
}

func (p *pool) add(k key, retry bool) {
	if p.pending[k] || p.closed {
		return
	}
	p.pending[k] = true
	if retry {
		p.retries = append(p.retries, k)
	} else {
		p.first = append(p.first, k)
	}
	p.dispatch()
}

func (p *pool) idle() bool { return len(p.pending) == 0 }

func (p *pool) dispatch() {
	for p.running < p.limit && !p.closed {
		var k key
		var retry int
		switch {
		case len(p.first) > 0:
			k, p.first = p.first[0], p.first[1:]
		case len(p.retries) > 0 && p.retrying < p.limit/2:
			k, p.retries, retry = p.retries[0], p.retries[1:], 1
		default:
			return
		}
		p.running++
		p.retrying += retry
		p.workers.Go(func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.work(k)
			p.running--
			p.retrying -= retry
			delete(p.pending, k)
			p.done(k)
			p.dispatch()
		})
	}
}
