package catalog

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/election"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// The processes of a source tell each other what they have and see by keys below its lock.
// A key is written only when its content changes.
const (
	// processKeys has a notice of each process, which ends with its session.
	processKeys = "/processes/"
	// filesKey has the filesRecord.
	filesKey = "/files"
)

const (
	usualGrace = 20 * time.Second
	// settleTime gathers changes that come together, such as the services of one snapshot.
	settleTime = 50 * time.Millisecond
	// noticeBytesPerSecond bounds what a process writes into Consul's log while thousands of checks change.
	noticeBytesPerSecond = 100 << 10
	watchTime            = 20 * time.Second
)

var watchBackoff = backoff.Policy{First: 250 * time.Millisecond, Limit: 2 * time.Second}

// notice is what a process tells the others. It holds digests and no definition.
type notice struct {
	Name string `json:"name"`
	// Node is that of its agent.
	Node string `json:"node,omitempty"`
	// Files is the digest of what its source declares, or empty while that is not known.
	Files string `json:"files"`
	// Asks is set by the leader. Finds has the answers of the others, by result.
	Asks  []question                  `json:"asks,omitempty"`
	Finds map[model.Health][]question `json:"finds,omitempty"`
}

// peer is another live process.
type peer struct {
	notice
	key     string
	results map[question]model.Health
}

// board is the keys of a source at one moment.
type board struct {
	lock, files consulapi.Entry
	record      filesRecord
	peers       []peer
	// isOutdated is set once this process has replaced the record.
	isOutdated bool
	// resigned is the value of the resignedKey.
	resigned string
}

func (b *board) leader() (name string) {
	_ = json.Unmarshal(b.lock.Value, &name)
	return name
}

// has reports whether another process has a notice at a key.
func (b *board) has(key string) bool {
	return slices.ContainsFunc(b.peers, func(other peer) bool { return other.key == key })
}

// group is what a process knows of the others while it stands for election. It is under the provider's lock.
type group struct {
	// key is the lock of the source, and presence holds the key of this process's notice.
	key      string
	presence *election.Election
	// session is that of the presence, or empty. leave ends it, and the presence then begins another.
	session string
	leave   context.CancelFunc
	// board is the last that was read. It is empty before the first.
	board             *board
	readErr, writeErr error
	// shortSince is when fewer processes came to be known than the record counts, or zero.
	shortSince time.Time
	// expired is the key of the notice of a leader whose session ran out, until the record no longer counts it.
	expired string
	// lastLeader is the session of the last other process that was seen to lead. isStranger is set if that one
	// never had a notice: it is of a release that keeps no record, so the record may be behind the catalog.
	lastLeader string
	isStranger bool
	// answers are the probes that this process runs for the leader.
	answers map[question]*answer
	// posted is the notice as the session postedBy has it. Both belong to tend.
	posted   []byte
	postedBy string
}

// isMissingOne reports whether a process has left so recently that it may only be restarting.
func (g *group) isMissingOne(grace time.Duration) bool {
	return !g.shortSince.IsZero() && time.Since(g.shortSince) < grace
}

func (g *group) err() error {
	if err := cmp.Or(g.readErr, g.presence.State().Err, g.writeErr); err != nil {
		return fmt.Errorf("it cannot confer with the other processes by the keys below %s/: %w", g.key, err)
	}
	return nil
}

func newGroup(consul consulapi.Client, key, name string) *group {
	return &group{key: key, board: &board{}, presence: &election.Election{Consul: consul, Key: key + processKeys + rand.Text(), Name: name}}
}

// confer keeps this process in touch with the others of its source, until ctx ends.
func (p *Provider) confer(ctx context.Context, s *source, g *group) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { p.watch(ctx, s, g) })
	running.Go(func() {
		g.presence.Run(ctx, func(ctx context.Context, session string) {
			ctx, leave := context.WithCancel(ctx)
			defer leave()
			p.locked(func() { g.session, g.leave = session, leave })
			s.wake()
			<-ctx.Done()
			p.locked(func() { g.session = "" })
		})
	})
	p.tend(ctx, s, g, &running)
}

// watch follows the keys of the source.
func (p *Provider) watch(ctx context.Context, s *source, g *group) {
	var index uint64
	var last reign
	for failures := 0; ctx.Err() == nil; {
		entries, next, err := p.client.List(ctx, g.key, index, watchTime)
		if err != nil {
			p.locked(func() { g.readErr = err })
			index, failures = 0, failures+1
			backoff.Sleep(ctx, watchBackoff.After(failures))
			continue
		}
		b := g.boardOf(entries)
		hasExpired := p.hasExpired(ctx, last, b)
		p.locked(func() {
			if hasExpired {
				g.expired = last.key
			}
			s.take(b)
		})
		last = last.follow(b)
		s.wake()
		index, failures = next, 0
		backoff.Sleep(ctx, settleTime)
	}
}

// boardOf takes a value that it cannot read for an empty one. A process's key holds only its name at first.
func (g *group) boardOf(entries []consulapi.Entry) *board {
	b := &board{}
	for _, e := range entries {
		switch {
		case e.Key == g.key:
			b.lock = e
		case e.Key == g.key+filesKey:
			b.files = e
			_ = json.Unmarshal(e.Value, &b.record)
		case e.Key == g.key+resignedKey:
			b.resigned = string(e.Value)
		case strings.HasPrefix(e.Key, g.key+processKeys) && e.Key != g.presence.Key && e.Session != "":
			other := peer{key: e.Key, results: map[question]model.Health{}}
			if json.Unmarshal(e.Value, &other.notice) != nil {
				_ = json.Unmarshal(e.Value, &other.Name)
			}
			for result, questions := range other.Finds {
				for _, q := range questions {
					other.results[q] = result
				}
			}
			b.peers = append(b.peers, other)
		}
	}
	return b
}

// take is called under the lock.
func (s *source) take(b *board) {
	g := s.group
	if b.record.Files != g.board.record.Files {
		s.files.forgetBefore(b.record.Files)
	}
	g.board, g.readErr = b, nil

	leader := b.leader()
	if b.lock.Session != "" && leader != g.presence.Name {
		if b.lock.Session != g.lastLeader {
			g.lastLeader, g.isStranger = b.lock.Session, true
		}
		for _, other := range b.peers {
			g.isStranger = g.isStranger && other.Name != leader
		}
	}
	if len(b.peers)+1 >= b.record.Processes {
		g.shortSince = time.Time{}
		if !b.has(g.expired) {
			g.expired = ""
		}
	} else if g.shortSince.IsZero() {
		g.shortSince = time.Now()
	}
	s.announce()
}

// tend acts on each change of the files, the checks or the board, and on the passing of time.
func (p *Provider) tend(ctx context.Context, s *source, g *group, running *sync.WaitGroup) {
	ticker := time.NewTicker(p.opts.Grace / 10)
	defer ticker.Stop()
	var hadProblem bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		case <-ticker.C:
			p.locked(func() { p.findUndefined(s) })
		}
		var before uint64
		p.locked(func() { before = s.files.sum })
		backoff.Sleep(ctx, settleTime)

		var own notice
		p.locked(func() {
			if s.files.sum == before {
				s.files.settle()
			}
			own = notice{Name: p.opts.Candidate, Node: p.env.Node.Name, Files: s.files.digest(), Asks: s.asks(), Finds: p.answer(ctx, s, running)}
		})
		recordErr := p.keepRecord(ctx, s)
		written, noticeErr := p.post(ctx, g, jsontree.Raw(own))
		var problem error
		p.locked(func() {
			g.writeErr, problem = cmp.Or(recordErr, noticeErr), s.term.problem()
			s.announce()
		})
		if problem != nil && !hadProblem {
			running.Go(func() { p.opts.Logger.Warn(problem.Error(), "source", s.name) }) // a log may block
		}
		hadProblem = problem != nil
		backoff.Sleep(ctx, time.Duration(written)*time.Second/noticeBytesPerSecond)
	}
}

// post writes the notice of this process if it has changed, and returns how many bytes that took.
// A notice that cannot be replaced is taken down, since its results could hide an outage.
func (p *Provider) post(ctx context.Context, g *group, body json.RawMessage) (written int, _ error) {
	var session string
	var leave context.CancelFunc
	p.locked(func() { session, leave = g.session, g.leave })
	if session == "" || session == g.postedBy && bytes.Equal(body, g.posted) {
		return 0, nil
	}
	if err := p.client.Put(ctx, "kv/"+g.presence.Key, consulapi.Query("acquire", session), body, new(bool)); err != nil {
		leave()
		return 0, err
	}
	g.posted, g.postedBy = body, session
	return len(body), nil
}

// wake has tend look at the source soon.
func (s *source) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// announce ends a round of every wait in await. It is called under the lock.
func (s *source) announce() {
	close(s.news)
	s.news = make(chan struct{})
}

// await reports whether a condition has come to hold before ctx ended. It tests that under the lock.
func (p *Provider) await(ctx context.Context, s *source, holds func() bool) bool {
	for {
		var isMet bool
		var news chan struct{}
		p.locked(func() { isMet, news = holds(), s.news })
		if isMet {
			return true
		}
		select {
		case <-news:
		case <-ctx.Done():
			return false
		}
	}
}
