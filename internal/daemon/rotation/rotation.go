// Package rotation takes in tokens and certificates as their files change, and remembers how that went.
package rotation

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// Set is the credentials of a process. The zero value is ready.
type Set struct {
	// rotating is held for a whole round, which may wait for the agent.
	rotating sync.Mutex
	files    []credential.Rotator

	mu sync.Mutex
	// states are sorted by name.
	states []status.Credential
}

// Follow names the files that later rounds rotate.
func (s *Set) Follow(files []credential.Rotator) {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	for _, old := range s.files {
		if !slices.Contains(files, old) {
			s.update(old.Name(), func(c *status.Credential) { c.Rotated, c.Error = time.Time{}, "" })
		}
	}
	s.files = files
}

// Round rotates the files, and then by agent the credentials for Consul. It returns the paths of the files.
func (s *Set) Round(ctx context.Context, log hclog.Logger, agent func() (changed bool, err error)) (paths []string) {
	s.rotating.Lock()
	defer s.rotating.Unlock()
	rotate := func(name string, do func() (bool, error)) {
		changed, err := do()
		if ctx.Err() != nil { // a stop is no fault of a file
			return
		}
		hadFailed := false
		s.update(name, func(c *status.Credential) {
			hadFailed, c.Error = c.Error != "", text.OfError(err)
			if changed {
				c.Rotated = time.Now()
			}
		})
		if changed {
			log.Info("rotated", "what", name)
		}
		if err != nil && !hadFailed {
			log.Error("cannot take in new files; any old ones stay in force", "what", name, "error", err)
		}
	}
	for _, file := range s.files {
		rotate(file.Name(), file.Rotate)
		paths = append(paths, file.Paths()...)
	}
	rotate("consul credentials", agent)
	return paths
}

func (s *Set) update(name string, change func(*status.Credential)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, found := slices.BinarySearchFunc(s.states, name, func(c status.Credential, name string) int {
		return strings.Compare(c.Name, name)
	})
	if !found {
		s.states = slices.Insert(s.states, i, status.Credential{Name: name})
	}
	change(&s.states[i])
}

// Status lists those that have changed since the start, or cannot be read.
func (s *Set) Status() []status.Credential {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(append([]status.Credential{}, s.states...), func(c status.Credential) bool {
		return c.Rotated.IsZero() && c.Error == ""
	})
}
