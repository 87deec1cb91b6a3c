package claims

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/backoff"
)

const (
	// callTime bounds one attempt to bring some keys up to date, and briefTime one that a registration can do without.
	callTime, briefTime = 10 * time.Second, time.Second
	// A contested key is read again after a tenth of the time for which it has been contested, within these bounds.
	shortestPoll, longestPoll = time.Second, 30 * time.Second
)

var (
	changedBackoff = backoff.Policy{First: 10 * time.Millisecond, Limit: 250 * time.Millisecond}
	failedBackoff  = backoff.Policy{First: 500 * time.Millisecond, Limit: 5 * time.Second}
)

// StoreOptions configure a Store.
type StoreOptions struct {
	// Shared is where the members of a fleet take keys, which it must agree to first. It is nil outside a fleet.
	Shared Storage
	// Member returns the process's name in the shared storage.
	Member func(context.Context) (string, error)
	// Folder has the process's own uses, so that the next one finds them. Outside a fleet it is the storage.
	Folder Folder
	// Grace holds until [Configure] is called.
	Grace time.Duration
}

// Store keeps a storage equal to the enforced claims of a table, and shows the table what else is stored.
type Store struct {
	StoreOptions
	storage Storage
	table   *Table
	// heir has the instances that are known only from stored uses.
	heir *Writer
	wake chan struct{}
	// noted is the content of a file that says for which hooks the storage has all of the process's claims.
	// It belongs to Run.
	noted string

	// The rest belongs to the lock of the table. dirty has the keys to bring up to date,
	// and postponed those that are dirty again when the count ends.
	dirty, postponed map[Key]bool
	// busy has the keys that are being read and written, each with a channel that is closed afterwards.
	busy map[Key]chan struct{}
	err  error
}

// NewStore gives a table its store, before any writer has a claim. The caller must Run it.
func NewStore(t *Table, opts StoreOptions) *Store {
	s := &Store{
		StoreOptions: opts, storage: opts.Shared, table: t, heir: Join(t, nil), wake: make(chan struct{}, 1),
		dirty: map[Key]bool{}, postponed: map[Key]bool{}, busy: map[Key]chan struct{}{},
	}
	if opts.Shared == nil {
		s.storage, s.Member = opts.Folder, func(context.Context) (string, error) { return Local, nil }
	}
	noted, _ := os.ReadFile(s.notePath()) // without it, new keys wait for the first count
	s.noted = string(noted)
	s.locked(func() { t.store, t.grace, t.counting.counted = s, opts.Grace, s.noted })
	return s
}

func (s *Store) notePath() string { return filepath.Join(string(s.Folder), "counted") }

func (s *Store) locked(do func()) {
	s.table.mu.Lock()
	defer s.table.mu.Unlock()
	do()
}

// Err is why the storage does not have the process's claims as they are, or nil.
func (s *Store) Err() (err error) {
	s.locked(func() { err = s.err })
	return err
}

// Verify has every key of the table read again, and mended. Run does that too, from time to time.
func (s *Store) Verify() {
	s.locked(func() {
		for k := range s.table.keys {
			s.touch(k)
		}
	})
}

// verifyPeriod is well within the grace, in which a member must object if the coordinator takes a use of its for ended.
func (s *Store) verifyPeriod() (period time.Duration) {
	s.locked(func() { period = min(max(s.table.gracePeriod()/3, shortestPoll), time.Minute) })
	return backoff.Jitter(period)
}

func (s *Store) touch(k Key) {
	s.dirty[k] = true
	signal(s.wake)
}

func (s *Store) afterCount() {
	maps.Copy(s.dirty, s.postponed)
	clear(s.postponed)
	signal(s.wake)
}

// readFirst reports whether a key has never been read, and sees to it that it is.
func (s *Store) readFirst(k Key) bool {
	state := s.table.keys[k]
	isUnread := state == nil || state.readAt.IsZero()
	if isUnread {
		s.touch(k)
	}
	return isUnread
}

// Run brings the storage up to date after each change until ctx ends, and then once more.
func (s *Store) Run(ctx context.Context) {
	entries, _ := s.Folder.List(ctx) // a key that is missed is left to the coordinator, or to whoever wants it
	s.locked(func() {
		for _, e := range entries {
			for _, use := range e.Uses {
				s.inherit(e.Key, use)
			}
			s.touch(e.Key)
		}
	})
	var verifying sync.WaitGroup
	defer verifying.Wait()
	verifying.Go(func() {
		for backoff.Sleep(ctx, s.verifyPeriod()) {
			s.Verify()
		}
	})
	for failures := 0; ctx.Err() == nil; {
		if s.flush(ctx) != nil {
			failures++
			backoff.Sleep(ctx, failedBackoff.After(failures))
			continue
		}
		failures = 0
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	if s.Err() != nil {
		return
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), briefTime/4)
	defer cancel()
	_ = s.flush(last) // what is left is mended after the next start
}

func (s *Store) flush(ctx context.Context) (err error) {
	var keys []Key
	var counted string
	s.locked(func() {
		keys, s.dirty = slices.SortedFunc(maps.Keys(s.dirty), Key.Compare), map[Key]bool{}
		counted = s.table.counting.counted
	})
	for batch := range slices.Chunk(keys, MaxBatch) {
		if failure := s.sync(ctx, batch, callTime, nil); failure != nil {
			err = cmp.Or(err, fmt.Errorf("its claims cannot be stored: %w", failure))
			s.locked(func() {
				for _, k := range batch {
					s.dirty[k] = true
				}
			})
		}
	}
	s.locked(func() { s.err = err })
	if err != nil && counted != s.noted {
		counted = ""
	}
	if counted != s.noted && os.MkdirAll(string(s.Folder), 0o700) == nil && atomicwriter.WriteFile(s.notePath(), []byte(counted), 0o600) == nil {
		s.noted = counted
	}
	return err
}

// refresh reads the keys of the claims that are lost. If it cannot, what was last read stands.
func (s *Store) refresh(ctx context.Context, decided []model.Claim) {
	for batch := range slices.Chunk(keysOfDenials(decided), MaxBatch) {
		_ = s.sync(ctx, batch, briefTime, nil)
	}
}

func keysOf(claims []model.Claim) (keys []Key) {
	for _, claim := range claims {
		keys = append(keys, KeyOf(claim))
	}
	slices.SortFunc(keys, Key.Compare)
	return slices.Compact(keys)
}

// take stores the uses of a write that has begun. Keys go in their order, so that of two rivals one wins.
// If a later batch is lost, End frees the earlier ones.
func (s *Store) take(ctx context.Context, w *Write, asked []model.Claim) error {
	// A holder within its grace has the key already, unless someone has just released it.
	isOptional := s.Shared == nil || !w.writer.AnyIsNew(asked)
	limit := callTime
	if isOptional {
		limit = briefTime
	}
	for batch := range slices.Chunk(keysOf(asked), MaxBatch) {
		switch err := s.sync(ctx, batch, limit, w); {
		case err == nil:
		case errors.Is(err, ErrLost):
			return err
		case isOptional || s.isHeldElsewhere(w):
			return s.grantUnstored(w)
		default:
			return fmt.Errorf("its new claims cannot be settled with the fleet: %w", err)
		}
	}
	return nil
}

// isHeldElsewhere reports whether the storage has just shown each asked key with its holder, on another member.
// The use of this one can then follow later, as it must if the entry is full or many write it at once.
func (s *Store) isHeldElsewhere(w *Write) (isHeld bool) {
	s.locked(func() {
		isHeld = !slices.ContainsFunc(w.asked, func(claim model.Claim) bool {
			state := s.table.keys[KeyOf(claim)]
			return state == nil || state.readAt.Before(w.began) || !slices.ContainsFunc(state.stored, func(u Use) bool {
				return u.Holder == claim.Holder && u.Share().isAsWideAs(ShareOf(claim)) && !u.Tentative && !u.HasLeft()
			})
		})
	})
	return isHeld
}

func (s *Store) grantUnstored(w *Write) (err error) {
	s.locked(func() {
		if !w.grant(func(model.Claim) bool { return true }) {
			err = ErrLost
		}
	})
	return err
}

// sync reads some keys, lets the table take in what it finds, and writes the table's uses back. w, unless nil, wants the keys.
func (s *Store) sync(ctx context.Context, keys []Key, limit time.Duration, w *Write) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	member, err := s.Member(ctx)
	if err != nil {
		return err
	}
	done, err := s.occupy(ctx, keys)
	if err != nil {
		return err
	}
	defer done()
	for tries := 1; ; tries++ {
		err := s.trySync(ctx, member, keys, w)
		if !errors.Is(err, ErrChanged) || !backoff.Sleep(ctx, changedBackoff.After(tries)) {
			return err
		}
	}
}

// occupy waits until no other sync has any of some keys. Two at once could leave one counting on a use that the other deletes.
func (s *Store) occupy(ctx context.Context, keys []Key) (done func(), _ error) {
	ended := make(chan struct{})
	for {
		var other chan struct{}
		s.locked(func() {
			if i := slices.IndexFunc(keys, func(k Key) bool { return s.busy[k] != nil }); i >= 0 {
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

func (s *Store) trySync(ctx context.Context, member string, keys []Key, w *Write) error {
	read, err := s.storage.Read(ctx, keys)
	if err != nil {
		return err
	}
	var damage error
	read = slices.DeleteFunc(read, func(e Entry) bool {
		damage = cmp.Or(damage, e.Damage)
		return e.Damage != nil
	})
	if damage != nil && w != nil {
		return damage
	}
	isInBatch := func(c model.Claim) bool { return slices.Contains(keys, KeyOf(c)) }
	var next, changed, own []Entry
	s.locked(func() {
		s.table.member = member
		for _, e := range read {
			s.takeIn(e)
		}
		if w != nil && !w.grant(isInBatch) {
			err = ErrLost
			return
		}
		for _, e := range read {
			// A write that frees the key may have timed out and still be on its way. One that takes the key makes it fail.
			e, isChanged := e.With(s.usesToStore(e))
			if isChanged || w != nil {
				changed = append(changed, e)
			}
			next = append(next, e)
		}
	})
	if len(changed) > 0 {
		err = s.storage.Write(ctx, changed)
	}
	s.locked(func() {
		if err == nil {
			for _, e := range next {
				if e, isNews := s.noteStored(e); isNews {
					own = append(own, e)
				}
			}
		} else if w != nil {
			w.revoke(isInBatch)
		}
	})
	if s.Shared != nil && len(own) > 0 {
		_ = s.Folder.Write(ctx, own) // see Run
	}
	return cmp.Or(err, damage)
}
