package core

import (
	"slices"
	"strings"
	"time"
)

// world is everything that the planner knows. Planning reads it and nothing
// else: no provider, no clock.
type world struct {
	owner          string
	adopt          bool
	legacyPrefixes []string
	// admitter counts the replacements of the admitter.
	admitter  int
	sources   []*sourceState
	providers []*holdings
	progress  map[key]*progress
}

// progress is how the writes for one service have gone.
type progress struct {
	// busy is set while a read or write is in flight.
	busy bool
	// unsure is set after a write of unknown result: a read-back proves nothing.
	unsure    bool
	failures  int
	lastError string
	notBefore time.Time
	// synced is the judgement that the provider was last seen to match.
	synced *judgement
	// registered remembers the definitions of checks that outlive their declaration.
	registered []Check
	// reaps counts the times in a row that the service was reaped; reaped is set until it is back.
	reaps  int
	reaped bool
	// generation is that of the holdings at the last registration. A lower one asks for another.
	generation int
	// ref outlives the claim, because removing a service may need its token.
	ref Ref
}

func (w *world) source(name string) *sourceState {
	for _, s := range w.sources {
		if s.Name == name {
			return s
		}
	}
	return nil
}

func (w *world) provider(name string) *holdings {
	for _, h := range w.providers {
		if h.Name == name {
			return h
		}
	}
	return nil
}

func (w *world) providerStatuses() (statuses []ProviderStatus) {
	for _, h := range w.providers {
		statuses = append(statuses, h.ProviderStatus)
	}
	return statuses
}

func (w *world) claims(k key) []*claim {
	var claims []*claim
	for _, s := range w.sources {
		claims = append(claims, s.claims[k]...)
	}
	return claims
}

func (w *world) progressOf(k key) progress {
	if p := w.progress[k]; p != nil {
		return *p
	}
	return progress{}
}

// busy covers a sidecar while its parent is written, and the other way round.
func (w *world) busy(k key) bool {
	parent, _ := strings.CutSuffix(string(k), sidecarSuffix)
	return w.progressOf(k).busy || w.progressOf(key(parent)).busy || w.progressOf(k+sidecarSuffix).busy
}

// keys returns every ID that is declared or held, sorted.
func (w *world) keys() []key {
	var keys []key
	for _, s := range w.sources {
		for k := range s.claims {
			keys = append(keys, k)
		}
	}
	for _, h := range w.providers {
		for k := range h.services {
			keys = append(keys, k)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// current reports whether c's judgement still holds.
func (w *world) current(c *claim, now time.Time) bool {
	j, h := c.judged, w.provider(c.provider())
	return j != nil && j.admitter == w.admitter && (h == nil || j.environment == h.environment) &&
		(j.expires.IsZero() || now.Before(j.expires))
}
