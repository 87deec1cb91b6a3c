package shared

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
)

const (
	// A key is read while another process holds it in another name than this one wants. The period
	// is a tenth of the time since the last such key came, between these two.
	contestedPeriod, longestContestedPeriod = time.Second, 30 * time.Second
	// lossMemory keeps a lost key's holders in the book until its loser has been told.
	lossMemory = 2 * time.Second
	// verifyPeriod is how often all own keys are read, so that they come back after a loss.
	verifyPeriod = time.Minute
	// settleTime bounds one service's attempts.
	settleTime = 10 * time.Second
)

// Store is a member's claims.Store.
type Store struct {
	fleet fleet.Fleet
	// member fails while the node's name is not known.
	member func(context.Context) (string, error)
	link   *claims.Link
	// path is a file with the keys that may have a use of this member's, so that a start need not read all others.
	path string
	wake chan struct{}
	// searchAt is when to look for the keys that the file may lack, or zero until that is chosen. It belongs to Run.
	searchAt time.Time

	mu             sync.Mutex
	dirty, entered map[claims.Key]bool
	// isRecalled is set once entered has every key with a use from before this start.
	isRecalled bool
	// doubted has when each key was last in a transaction that may yet land.
	doubted map[claims.Key]time.Time
	// contested has when each was last lost, or zero.
	contested map[claims.Key]time.Time
	// contestedAt is when the last of them came or was lost, and polledAt when they were last read for that.
	contestedAt, polledAt time.Time
	// busy has the keys that are being synced, each with a channel that is closed afterwards.
	busy   map[claims.Key]chan struct{}
	err    error
	saving sync.Mutex
}

// NewStore attaches a store to a book. The caller must Run it.
func NewStore(f fleet.Fleet, book *claims.Book, dir string, member func(context.Context) (string, error)) *Store {
	s := &Store{
		fleet: f, member: member, path: filepath.Join(dir, "claims.json"), wake: make(chan struct{}, 1),
		dirty: map[claims.Key]bool{}, entered: map[claims.Key]bool{}, contested: map[claims.Key]time.Time{}, busy: map[claims.Key]chan struct{}{},
		doubted: map[claims.Key]time.Time{},
	}
	s.recall()
	s.link = claims.Attach(book, s)
	return s
}

func (s *Store) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// Touch implements claims.Store.
func (s *Store) Touch(k claims.Key) {
	s.locked(func() { s.dirty[k] = true })
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Err is why KV does not have the member's claims as they are, or nil.
func (s *Store) Err() (err error) {
	s.locked(func() { err = s.err })
	return err
}

// Settle implements claims.Store.
func (s *Store) Settle(ctx context.Context, wanted []model.Claim) error {
	ctx, cancel := context.WithTimeout(ctx, settleTime)
	defer cancel()
	holders := map[claims.Key]string{}
	for _, claim := range wanted {
		holders[claims.KeyOf(claim)] = claim.Holder
	}
	var err error
	if len(holders) > consulapi.MaxOps {
		err = fmt.Errorf("they are %d, and one transaction takes %d", len(holders), consulapi.MaxOps)
	} else {
		err = s.sync(ctx, slices.Collect(maps.Keys(holders)), holders)
	}
	if err != nil && !errors.Is(err, claims.ErrLost) {
		return fmt.Errorf("its new claims cannot be settled with the fleet: %w", err)
	}
	return err
}

// Run keeps KV equal to the book until ctx ends.
func (s *Store) Run(ctx context.Context) {
	poll, verify := time.NewTicker(contestedPeriod), time.NewTicker(verifyPeriod-rand.N(verifyPeriod/4))
	defer poll.Stop()
	defer verify.Stop()
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-poll.C:
			s.locked(s.pollContested)
		case <-verify.C:
			s.locked(func() { maps.Copy(s.dirty, s.entered) })
		}
		err := s.flush(ctx)
		s.locked(func() { s.err = err })
		if failures++; err == nil {
			failures = 0
		} else {
			fleet.Sleep(ctx, min(fleet.Backoff(failures), 5*time.Second))
		}
	}
}

// pollContested has the contested keys read if that is due. It needs the lock.
func (s *Store) pollContested() {
	if time.Since(s.polledAt) < min(time.Since(s.contestedAt)/10, longestContestedPeriod) {
		return
	}
	s.polledAt = time.Now()
	for k := range s.contested {
		s.dirty[k] = true
	}
}

func (s *Store) flush(ctx context.Context) (err error) {
	if err = s.rediscover(ctx); err != nil {
		err = fmt.Errorf("its earlier claims cannot be looked for: %w", err)
	}
	var keys []claims.Key
	s.locked(func() { keys, s.dirty = slices.Collect(maps.Keys(s.dirty)), map[claims.Key]bool{} })
	for chunks := slices.Collect(slices.Chunk(keys, consulapi.MaxOps/4)); len(chunks) > 0; chunks = chunks[1:] {
		chunk := chunks[0]
		failure := s.sync(ctx, chunk, nil)
		if consulapi.Status(failure) == http.StatusRequestEntityTooLarge && len(chunk) > 1 {
			chunks = slices.AppendSeq(chunks, slices.Chunk(chunk, 1))
		} else if failure != nil {
			err = cmp.Or(err, fmt.Errorf("its claims cannot be entered for the fleet: %w", failure))
			s.locked(func() {
				for _, k := range chunk {
					s.dirty[k] = true
				}
			})
		}
	}
	return err
}

// sync makes KV have this member's uses of some keys, in one transaction. wanted has the holders for
// which keys are newly taken; the others are of what is registered, and go in whoever else has the key.
func (s *Store) sync(ctx context.Context, keys []claims.Key, wanted map[claims.Key]string) error {
	done, err := s.occupy(ctx, keys)
	if err != nil {
		return err
	}
	defer done()
	member, err := s.member(ctx)
	for attempt := 1; err == nil; attempt++ {
		err = s.trySync(ctx, member, keys, wanted)
		if !errors.Is(err, consulapi.ErrConflict) || !fleet.Sleep(ctx, rand.N(time.Duration(min(attempt, 20))*10*time.Millisecond)) {
			break
		}
		err = nil
	}
	return err
}

// occupy waits until no other sync has any of some keys. Two at once could leave one counting on a use that the other deletes.
func (s *Store) occupy(ctx context.Context, keys []claims.Key) (done func(), _ error) {
	ended := make(chan struct{})
	for {
		var other chan struct{}
		s.locked(func() {
			if i := slices.IndexFunc(keys, func(k claims.Key) bool { return s.busy[k] != nil }); i >= 0 {
				other = s.busy[keys[i]]
				return
			}
			for _, k := range keys {
				s.busy[k] = ended
			}
		})
		if other == nil {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, fmt.Errorf("an earlier call for one of their keys has not ended: %w", ctx.Err())
		}
	}
	return func() {
		s.locked(func() {
			for _, k := range keys {
				delete(s.busy, k)
			}
		})
		close(ended)
	}, nil
}

func (s *Store) trySync(ctx context.Context, member string, keys []claims.Key, wanted map[claims.Key]string) error {
	var names []string
	for _, k := range keys {
		names = append(names, nameOf(s.fleet, k))
	}
	stored, err := s.fleet.KV.GetAll(ctx, names)
	if err != nil {
		return err
	}
	var (
		ops            []consulapi.Op
		isLost         bool
		damage         error
		used, unneeded []claims.Key
	)
	for i, k := range keys {
		e := decode(stored[names[i]])
		if e.Damage != nil {
			damage = e.Damage
			continue
		}
		e.Key = k
		others := slices.DeleteFunc(slices.Clone(e.Uses), func(u Use) bool { return u.Member == member })
		loses := wanted[k] != "" && isAgainst(others, wanted[k])
		own := s.ownUses(member, e, wanted[k])
		s.showOthers(k, others, loses)
		isLost = isLost || loses
		if next := slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(others, own)), compareUses)); !slices.Equal(next, e.Uses) {
			ops = append(ops, e.Replace(s.fleet, next))
		} else if wanted[k] != "" && len(own) > 0 {
			// An earlier transaction that frees the key may still be on its way. A new index makes it fail,
			// and Consul gives one only for a change.
			op := e.Replace(s.fleet, next)
			op.Flags = op.Index
			ops = append(ops, op)
		}
		if len(own) > 0 {
			used = append(used, k)
		} else {
			unneeded = append(unneeded, k)
		}
	}
	switch {
	case isLost:
		return claims.ErrLost
	case damage != nil && wanted != nil:
		return damage
	}
	s.remember(used, true)
	if len(ops) > 0 {
		if _, err := s.fleet.KV.Do(ctx, ops...); err != nil {
			if !errors.Is(err, consulapi.ErrConflict) {
				s.doubt(used)
			}
			return err
		}
	}
	s.remember(unneeded, false)
	return damage
}

// isAgainst reports whether other members' uses keep a holder from a key. One that has it already
// may go on, unless only by an instance that is passing it to another holder.
func isAgainst(others []Use, holder string) bool {
	rivals := slices.DeleteFunc(slices.Clone(others), func(u Use) bool { return u.Holder == holder })
	keeps := func(own Use) bool {
		return own.Holder == holder && !slices.ContainsFunc(rivals, func(u Use) bool { return u.Member == own.Member && u.ID == own.ID && u.Namespace == own.Namespace })
	}
	return len(rivals) > 0 && !slices.ContainsFunc(others, keeps)
}

// ownUses are those that KV should have. A key that is only taken counts once it has been settled, or is being.
func (s *Store) ownUses(member string, e Entry, settling string) (uses []Use) {
	isPaused := s.link.IsPaused() // first, so that it holds for what is read next
	held, taken, _ := s.link.Own(e.Key)
	before := slices.DeleteFunc(slices.Clone(e.Uses), func(u Use) bool { return u.Member != member })
	stored := func(u claims.Use) Use {
		return Use{Holder: u.Holder, Member: member, Node: u.ID.Node, Namespace: u.ID.Namespace, ID: u.ID.ID, Service: u.Service}
	}
	for _, u := range held {
		uses = append(uses, stored(u))
	}
	settled := slices.Concat(Holders(uses), Holders(before), []string{settling})
	for _, u := range taken {
		if slices.Contains(settled, u.Holder) {
			uses = append(uses, stored(u))
		}
	}
	if isPaused && len(before) > 0 { // it may be registered, and not judged yet
		s.locked(func() { s.dirty[e.Key] = true })
		return append(uses, before...)
	}
	return uses
}

// showOthers tells the book of other members' holders while that matters to one of its services.
func (s *Store) showOthers(k claims.Key, others []Use, isLost bool) {
	held, taken, own := s.link.Own(k)
	for _, u := range slices.Concat(held, taken) {
		own = append(own, u.Holder)
	}
	holders := Holders(others)
	isContested := slices.ContainsFunc(own, func(holder string) bool { return len(holders) > 1 || len(holders) == 1 && holders[0] != holder })
	s.locked(func() {
		lostAt, wasContested := s.contested[k]
		if isLost || isContested && !wasContested {
			s.contestedAt = time.Now()
		}
		if isLost {
			lostAt = time.Now()
		}
		if delete(s.contested, k); isContested || time.Since(lostAt) < lossMemory {
			s.contested[k] = lostAt
		} else {
			holders = nil
		}
	})
	s.link.SetOthers(k, holders)
}
