package hookset

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
)

// memoLife is how long a memo is kept after it was last written.
const memoLife = 7 * 24 * time.Hour

// Memo is a core.Admitter that remembers allowed services from one run of a command to the
// next. It holds for one program file and one set of hooks. Its failures only cost time.
type Memo struct {
	set  *Set
	path string
	// before is from the last run, and now is what this one has used or learnt.
	before map[string]json.RawMessage
	mu     sync.Mutex
	now    map[string]json.RawMessage
}

// NewMemo opens the memo of a set for a configuration's sources. The caller should Save it.
func NewMemo(set *Set, c config.Config) *Memo {
	m := &Memo{set: set, now: map[string]json.RawMessage{}}
	program, _ := os.Executable()
	info, err := os.Stat(program)
	if dir := stateDir(c, "decisions"); err == nil && dir != "" {
		build, _ := debug.ReadBuildInfo() // an image may give every release the same time
		scope := fmt.Appendln(nil, build, program, info.Size(), info.ModTime().UnixNano(), set.Digest(), c.Hooks.Limits, c.Hooks.PluginMemory, c.Services.Files)
		m.path = filepath.Join(dir, "v1", fmt.Sprintf("%.16x.json", sha256.Sum256(scope)))
		if content, _ := os.ReadFile(m.path); json.Unmarshal(content, &m.before) != nil {
			m.before = nil
		}
	}
	return m
}

// Admit implements core.Admitter.
func (m *Memo) Admit(ctx context.Context, req core.Request) core.Decision {
	alone := req
	alone.Registered = nil // no decision is kept that depends on it
	request, err := json.Marshal(alone)
	if m.path == "" || err != nil || hasSecrets(req.Service) {
		return m.set.Admit(ctx, req)
	}
	key := fmt.Sprintf("%x", sha256.Sum256(request))
	stored := m.before[key]
	d, known := m.decode(stored)
	if !known {
		d = m.set.Admit(ctx, req)
		// A dry run may tell of a timeout or an interruption, which the next run need not meet.
		if len(d.DryRun) > 0 || d.UsesRegistered {
			return d
		}
		stored, _ = json.Marshal(d)
		// What JSON would lose, such as an expiry or the type of a number, is not kept.
		if again, ok := m.decode(stored); !ok || !reflect.DeepEqual(again, d) || hasSecrets(d.Service) {
			return d
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.now[key] = stored
	return d
}

// ClaimsOf implements model.Claimer.
func (m *Memo) ClaimsOf(ctx context.Context, req core.Request) ([]model.Claim, error) {
	return m.set.ClaimsOf(ctx, req)
}

func (m *Memo) decode(stored json.RawMessage) (d core.Decision, ok bool) {
	ok = stored != nil && json.Unmarshal(stored, &d) == nil && d.Verdict == core.Allow
	d.Hooks = m.set.Digest()
	return d, ok
}

func hasSecrets(s core.Service) bool { return !reflect.DeepEqual(s, s.Redacted()) }

// Save replaces the memo with what this run has used, and removes those long unused.
func (m *Memo) Save() {
	if len(m.now) == 0 || maps.EqualFunc(m.before, m.now, func(_, _ json.RawMessage) bool { return true }) {
		return
	}
	dir := filepath.Dir(m.path)
	if content, err := json.Marshal(m.now); err == nil && os.MkdirAll(dir, 0o700) == nil {
		_ = atomicwriter.WriteFile(m.path, content, 0o600)
	}
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > memoLife {
			_ = os.Remove(filepath.Join(dir, other.Name()))
		}
	}
}
