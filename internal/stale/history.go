package stale

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
)

// History holds when each critical check was seen so. Consul keeps no times, only Raft indexes.
type History map[string]sighting

type sighting struct {
	CreateIndex uint64 `json:"create_index"`
	ModifyIndex uint64 `json:"modify_index"`
	// First is the first of the runs in a row that found the check critical.
	First time.Time `json:"first"`
	// Unchanged is the first run that found this ModifyIndex, which proves the check critical ever since.
	Unchanged time.Time `json:"unchanged"`
}

func historyKey(of model.Key, c check) string {
	return fmt.Sprintf("%q", []string{of.Node, of.Namespace, c.CheckID})
}

// HistoryPath returns the file for an agent, in the data directory or else the user's cache.
func HistoryPath(dataDir, agentAddress string) (string, error) {
	if dataDir == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", err
		}
		dataDir = filepath.Join(cache, "registrar")
	}
	return filepath.Join(dataDir, "stale", "v1", marks.Digest(agentAddress)+".json"), nil
}

// LoadHistory returns an empty history for a file that is missing, and with an error for one that is damaged.
func LoadHistory(path string) (History, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var h History
	if err := json.Unmarshal(content, &h); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}

// Save replaces the file in one step.
func (h History) Save(path string) error {
	content, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, content, 0o600)
}

// After returns the history with a snapshot's critical checks, and without those that have recovered or gone.
func (h History) After(s *Snapshot, now time.Time) History {
	next := History{}
	if len(s.Errors) > 0 { // what was not read has not gone
		maps.Copy(next, h)
	}
	for of, checks := range s.checks {
		for _, c := range checks {
			name := historyKey(of, c)
			if c.Status != model.Critical {
				delete(next, name)
				continue
			}
			seen := h[name]
			if seen.First.IsZero() || seen.Unchanged.IsZero() || seen.Unchanged.After(now) || seen.CreateIndex != c.CreateIndex {
				seen = sighting{c.CreateIndex, c.ModifyIndex, now, now}
			} else if seen.ModifyIndex != c.ModifyIndex {
				seen.ModifyIndex, seen.Unchanged = c.ModifyIndex, now
			}
			next[name] = seen
		}
	}
	return next
}

// Earliest joins two histories that are both [History.After] one snapshot. What either has proved holds.
func (h History) Earliest(other History) History {
	joined := History{}
	maps.Copy(joined, other)
	for name, own := range h {
		if seen, found := joined[name]; found && seen.CreateIndex == own.CreateIndex && seen.ModifyIndex == own.ModifyIndex {
			if seen.First.Before(own.First) {
				own.First = seen.First
			}
			if seen.Unchanged.Before(own.Unchanged) {
				own.Unchanged = seen.Unchanged
			}
		}
		joined[name] = own
	}
	return joined
}
