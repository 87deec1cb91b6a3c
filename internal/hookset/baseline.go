package hookset

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/config"
)

// errBaselineGone refuses hooks that would stop tolerating everything because a file was lost.
var errBaselineGone = errors.New("it had entries, and is gone. Restore it; or, to tolerate none of them, " +
	"let it hold only: baseline { version = 1 }")

// readBaseline returns an empty one for hooks without a configuration file.
func readBaseline(h config.Hooks) (*baseline.File, error) {
	if h.BaselinePath == "" {
		return &baseline.File{}, nil
	}
	return baseline.Read(h.BaselinePath)
}

// useBaseline gives a baseline to each hook of the part.
func (p *part) useBaseline(known *baseline.File) {
	p.baseline = known
	if known.IsEmpty() { // an empty file and none give one digest
		return
	}
	indexed := hooks.NewBaseline(known.Known())
	for i := range p.hooks {
		p.hooks[i].Baseline = indexed
	}
}

// Baseline returns the one that the set's own hooks were loaded with. The hooks do not follow changes to it.
func (s *Set) Baseline() *baseline.File { return s.local.baseline }

// checkBaselineStays fails if there is no baseline where the hooks in force, or at a start the last good ones,
// had one with entries.
func (r *Loader) checkBaselineStays(h config.Hooks, found *baseline.File) error {
	if found.Exists || h.BaselinePath == "" {
		return nil
	}
	var hadEntries bool
	if before := r.inForce(); before != nil {
		hadEntries = !before.Baseline().IsEmpty()
	} else if r.LastGood != nil {
		hadEntries = r.LastGood.baselinePath() == absolute(h.BaselinePath)
	}
	if hadEntries {
		return fmt.Errorf("%s: %w", h.BaselinePath, errBaselineGone)
	}
	return nil
}

// keptBaseline is a part of a recipe.
type keptBaseline struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

func (in *ingredients) addBaseline(path string, known *baseline.File) {
	if !known.IsEmpty() {
		in.Baseline = &keptBaseline{Path: absolute(path), SHA256: in.add(known.Bytes())}
	}
}

func (kept recipe) baseline(from *LastGood) (*baseline.File, error) {
	if kept.Baseline == nil {
		return &baseline.File{}, nil
	}
	content, err := from.readFile(kept.Baseline.SHA256)
	if err != nil {
		return nil, err
	}
	return baseline.Parse(from.path(kept.Baseline.SHA256), content)
}

// baselinePath is where the kept set's baseline was read, or "" if it has none or cannot be read.
func (k *LastGood) baselinePath() string {
	var kept recipe
	stored, err := k.readIndex()
	if err != nil || json.Unmarshal(stored.Recipe, &kept) != nil || kept.Baseline == nil {
		return ""
	}
	return kept.Baseline.Path
}
