package fleet

import (
	"context"
	"crypto"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/support/backoff"
	"github.com/policy-registrar/registrar/internal/support/election"
)

// pollWait and pollPause pace a publisher's reads of the reports.
const pollWait, pollPause = time.Second, 200 * time.Millisecond

// outlast is how long a lock may stay with a publisher that was killed, by the TTL of its session.
func outlast(ttl time.Duration) time.Duration { return 2*ttl + 5*time.Second }

// Publisher plans, rolls out and rolls back. It is not safe for concurrent use.
type Publisher struct {
	Fleet
	// Signer is nil for a fleet that takes unsigned pointers.
	Signer crypto.Signer
	Trust  Trust
	// Name is what another publisher is told while this one has the lock.
	Name string
	// Timeout is how long members may take to answer.
	Timeout time.Duration
	// Progress gets a line for each step.
	Progress func(format string, args ...any)

	// session is set inside Exclusively, while the work depends on the lock. unbind keeps the lock's loss from ending the work.
	session string
	unbind  func() bool
}

// Current is the pointer as it is stored, and the members.
type Current struct {
	// Pointer is zero if there is none, or if it cannot be built on. Doubt then says why not.
	Pointer Pointer
	Doubt   error
	Members []Listed

	entry  consulapi.Entry
	serial uint64
}

// Current reads the state of the fleet.
func (f Fleet) Current(ctx context.Context, trust Trust) (Current, error) {
	return f.current(ctx, trust, f.Members)
}

// Published is Current for a reader that needs only the pointer, and whose token may not see the members.
func (f Fleet) Published(ctx context.Context, trust Trust) (Current, error) {
	return f.current(ctx, trust, func(ctx context.Context) ([]Listed, error) {
		members, _ := f.Members(ctx) // they can only cast doubt on the pointer
		return members, nil
	})
}

func (f Fleet) current(ctx context.Context, trust Trust, members func(context.Context) ([]Listed, error)) (c Current, err error) {
	if c.entry, err = f.KV.Get(ctx, f.Key(pointerKey)); err != nil {
		return c, err
	}
	if c.Members, err = members(ctx); err != nil {
		return c, err
	}
	if c.entry.Key == "" {
		if slices.ContainsFunc(c.Members, func(m Listed) bool { return m.Release != "" }) {
			c.Doubt = errors.New("the pointer is gone, and members keep the releases that they have")
		}
		return c, nil
	}
	pointer, err := f.open(c.entry.Value, kindPointer, trust)
	c.serial = pointer.Serial
	refusing := slices.DeleteFunc(slices.Clone(c.Members), func(m Listed) bool { return m.refuses != fingerprint(c.entry.Value) })
	isAhead := func(m Listed) bool { return m.Release != "" && m.Release != pointer.For(m.Name()).Digest }
	switch {
	case err != nil:
		c.Doubt = fmt.Errorf("the pointer is not valid: %w", err)
	case 2*len(refusing) > len(c.Members) && slices.ContainsFunc(refusing, isAhead): // one member with a wrong key casts no doubt
		c.Doubt = errors.New("most members refuse the pointer, and keep the releases that they have")
	default:
		c.Pointer = pointer
	}
	return c, nil
}

// IsSigned reports whether the stored pointer has a signature, whoever made it.
func (c Current) IsSigned() bool {
	var e envelope
	return json.Unmarshal(c.entry.Value, &e) == nil && len(e.Signature) > 0
}

// maxClockError bounds what a member can do to the serial, since its registration is not signed.
const maxClockError = 100 * 365 * 24 * time.Hour

// highestSerial is that of the pointer, or a higher one that a member has seen.
func (c Current) highestSerial() uint64 {
	highest, bound := c.serial, uint64(time.Now().Add(maxClockError).UnixMilli())
	for _, m := range c.Members {
		if m.seenSerial < bound {
			highest = max(highest, m.seenSerial)
		}
	}
	return highest
}

// IsOutrun reports whether a member refuses the pointer because it has seen a later one.
func (c Current) IsOutrun() bool { return c.highestSerial() > c.serial }

// nextSerial goes by the clock too, for the members that are away after the prefix has been lost.
func (c Current) nextSerial() uint64 { return max(c.highestSerial()+1, uint64(time.Now().UnixMilli())) }

// ErrPreempted ends a roll-out whose pointer someone else has changed.
var ErrPreempted = errors.New("someone else has changed the pointer, as a rollback does, so this command has stopped")

// stamp fills in what a pointer and a candidate both have.
func (p *Publisher) stamp(c Current, kind string, next Pointer) Pointer {
	next.Kind, next.Prefix, next.Serial = kind, p.Prefix, max(next.Serial, c.nextSerial())
	next.Time, next.TimeoutMS = time.Now().UTC().Truncate(time.Second), p.Timeout.Milliseconds()
	return next
}

// publish replaces the pointer if it is as c has read it, and brings c up to date.
func (p *Publisher) publish(ctx context.Context, c *Current, next Pointer) error {
	next = p.stamp(*c, kindPointer, next)
	sealed, err := next.seal(p.Signer)
	if err != nil {
		return err
	}
	written, err := p.KV.Do(ctx, p.fenced(consulapi.Replace(p.Key(pointerKey), c.entry, sealed))...)
	if errors.Is(err, consulapi.ErrConflict) {
		return ErrPreempted
	} else if err != nil {
		return fmt.Errorf("writing the pointer: %w", err)
	}
	c.Pointer, c.Doubt, c.serial = next, nil, next.Serial
	c.entry = written[slices.IndexFunc(written, func(e consulapi.Entry) bool { return e.Key == p.Key(pointerKey) })]
	return nil
}

// fenced makes operations depend on the lock, if it is held.
func (p *Publisher) fenced(ops ...consulapi.Op) []consulapi.Op {
	if p.session == "" {
		return ops
	}
	return append(ops, consulapi.Op{Verb: "check-session", Key: p.Key(PublisherKey), Session: p.session})
}

// Exclusively runs work while no other publisher plans or rolls out.
func (p *Publisher) Exclusively(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	lock := &election.Election{Consul: p.KV, Key: p.Key(PublisherKey), Name: p.Name}
	var (
		hasBegun atomic.Bool
		result   error
		waiting  sync.WaitGroup
	)
	waiting.Go(func() { p.awaitLock(ctx, lock, &hasBegun, stop) })
	lock.Run(ctx, func(term context.Context, session string) {
		hasBegun.Store(true)
		working, end := context.WithCancel(ctx)
		defer end()
		p.session, p.unbind = session, context.AfterFunc(term, end)
		waiting.Go(func() { p.retakeLock(term, working) })
		if result = work(working); result != nil && p.session != "" && term.Err() != nil && ctx.Err() == nil {
			result = errors.New("the publisher's lock was lost, so this command has stopped; run it again to go on")
		}
		p.session = ""
		stop(nil)
	})
	waiting.Wait()
	if !hasBegun.Load() {
		return context.Cause(ctx)
	}
	return result
}

// outlastLock lets a roll-out go on if an outage ends its session. A published stage keeps out every other release,
// and each later write is on condition that the pointer is unchanged.
func (p *Publisher) outlastLock() {
	if p.session != "" && p.unbind() {
		p.session = ""
	}
}

// retakeLock holds the lock again for work that has outlasted its term, since a stage without a lock counts as [Halted].
func (p *Publisher) retakeLock(term, working context.Context) {
	<-term.Done()
	if working.Err() == nil {
		lock := &election.Election{Consul: p.KV, Key: p.Key(PublisherKey), Name: p.Name}
		lock.Run(working, func(term context.Context, _ string) { <-term.Done() })
	}
}

func (p *Publisher) awaitLock(ctx context.Context, lock *election.Election, hasBegun *atomic.Bool, giveUp context.CancelCauseFunc) {
	holder, lockWait := "", outlast(election.UsualTTL)
	for began := time.Now(); backoff.Sleep(ctx, pollPause) && !hasBegun.Load(); {
		switch state := lock.State(); {
		case state.Leading:
		case state.Err != nil:
			giveUp(fmt.Errorf("the lock %s cannot be taken: %w", lock.Key, state.Err))
		case time.Since(began) > lockWait:
			giveUp(fmt.Errorf("%s is planning or rolling out; wait for it, or stop it with `registrar fleet rollback`", holder))
		case state.Leader != "" && holder == "":
			holder, lockWait = state.Leader, outlast(lock.LeaderTTL(ctx))
			p.Progress("%s has the lock; waiting up to %s, in case it was killed", holder, lockWait)
		}
	}
}
