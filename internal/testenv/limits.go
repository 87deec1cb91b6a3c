package testenv

import (
	"path/filepath"
	"testing"
)

// ExhaustLimits has a server of 1.15 or later turn every call away for its rate limits. It needs a ConfigDir.
func (a *Agent) ExhaustLimits(t testing.TB) {
	t.Helper()
	if a.Played != nil {
		a.Played.ExhaustLimits()
		return
	}
	WriteFile(t, filepath.Join(a.opts.ConfigDir, "limits.hcl"), `limits { request_limits { mode = "enforcing", read_rate = 0, write_rate = 0 } }`)
	Must(t, a.Agent().Reload())
	Eventually(t, "the limits are in force", func() bool {
		_, _, readErr := a.KV().Get("limited", nil)
		_, writeErr := a.KV().Delete("limited", nil)
		return readErr != nil && writeErr != nil
	})
}
