package shared

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/internal/claims"
)

// searchGap is the time for each node over which members that start together spread their readings of all claims.
const searchGap = time.Second / 3

// memory is the stored form of the keys that may have a use of this member's.
type memory struct {
	Keys []claims.Key `json:"keys"`
	// IsWhole is false until all of the fleet's claims have been searched once.
	IsWhole bool `json:"whole"`
}

// recall reads the keys that the last process has noted.
func (s *Store) recall() {
	var m memory
	content, _ := os.ReadFile(s.path)
	s.isRecalled = json.Unmarshal(content, &m) == nil && m.IsWhole
	for _, k := range m.Keys {
		s.dirty[k], s.entered[k] = true, true
	}
	s.doubt(m.Keys)
}

// doubt keeps keys among the entered ones for a while, so that they are read again after a late transaction has taken them.
func (s *Store) doubt(keys []claims.Key) {
	s.locked(func() {
		for _, k := range keys {
			s.doubted[k] = time.Now()
		}
	})
}

// rediscover reads all of the fleet's claims once, if the file was missing or damaged. Nobody else frees those of a running member.
func (s *Store) rediscover(ctx context.Context) error {
	var isRecalled bool
	if s.locked(func() { isRecalled = s.isRecalled }); isRecalled {
		return nil
	}
	member, err := s.member(ctx)
	if err == nil && s.searchAt.IsZero() {
		s.searchAt, err = s.chooseSearchTime(ctx)
	}
	if err != nil || time.Now().Before(s.searchAt) {
		return err
	}
	s.searchAt = time.Time{} // so that a failure waits again
	entries, err := List(ctx, s.fleet)
	if err != nil {
		return err
	}
	s.locked(func() {
		for _, e := range entries {
			if slices.ContainsFunc(e.Uses, func(u Use) bool { return u.Member == member }) {
				s.dirty[e.Key], s.entered[e.Key] = true, true
			}
		}
		s.isRecalled = true
	})
	s.save()
	return nil
}

// chooseSearchTime goes by the number of nodes in the agent's gossip, which costs the servers nothing.
func (s *Store) chooseSearchTime(ctx context.Context) (time.Time, error) {
	var self struct {
		Stats struct {
			LAN struct {
				Members int `json:"members,string"`
			} `json:"serf_lan"`
		}
	}
	answer, _, err := s.fleet.KV.Call(ctx, http.MethodGet, "agent/self", nil, nil)
	if err == nil {
		err = json.Unmarshal(answer, &self)
	}
	if err != nil {
		return time.Time{}, err
	}
	return time.Now().Add(rand.N(time.Duration(max(self.Stats.LAN.Members, 1)) * searchGap)), nil
}

// remember notes keys on disk before they are entered, and after they are freed.
func (s *Store) remember(keys []claims.Key, isEntered bool) {
	hasChanged := false
	s.locked(func() {
		for _, k := range keys {
			if !isEntered && time.Since(s.doubted[k]) < verifyPeriod/2 {
				continue
			} else if !isEntered {
				delete(s.doubted, k)
			}
			hasChanged = hasChanged || s.entered[k] != isEntered
			if delete(s.entered, k); isEntered {
				s.entered[k] = true
			}
		}
	})
	if hasChanged {
		s.save()
	}
}

// save leaves no file rather than one that lacks a key, so that the next start looks for them all.
func (s *Store) save() {
	s.saving.Lock()
	defer s.saving.Unlock()
	var m memory
	s.locked(func() { m = memory{slices.Collect(maps.Keys(s.entered)), s.isRecalled} })
	content, _ := json.Marshal(m) // strings
	if os.MkdirAll(filepath.Dir(s.path), 0o700) != nil || atomicwriter.WriteFile(s.path, content, 0o600) != nil {
		_ = os.Remove(s.path)
	}
}
