package hookset

import (
	"bytes"
	"os"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/status"
)

// DescribeBundles says how the remote bundles of the set in force stand.
func (r *Loader) DescribeBundles(c config.Config, inForce *Set) (bundles []status.Bundle) {
	for _, address := range c.Hooks.BundleURLs {
		name, latest := displayName(address), r.latest[address]
		if slices.ContainsFunc(bundles, func(b status.Bundle) bool { return b.Name == name }) {
			continue
		}
		b := status.Bundle{Name: name, Revision: inForce.found.Revisions[name], Answered: latest.answered}
		if err := r.failures[address]; err != nil {
			b.Error = "it cannot be fetched: " + err.Error()
		} else if !bytes.Equal(latest.archive, inForce.bundles[name]) {
			b.Error = "the server's newest is not in force"
		}
		bundles = append(bundles, b)
	}
	return bundles
}

// readKept returns the kept copy of a bundle, which is empty if there is none.
func readKept(c config.Config, address string) (kept download) {
	path := keptPath(c, address)
	kept.archive, _ = os.ReadFile(path)
	if info, err := os.Stat(path); err == nil {
		kept.answered = info.ModTime()
	}
	return kept
}

// dateKept gives the kept copy the time of its server's last answer, so that a restart does not make it young.
func (r *Loader) dateKept(c config.Config, address string) {
	_ = os.Chtimes(keptPath(c, address), time.Time{}, r.latest[address].answered) // without a copy there is nothing to date
}
