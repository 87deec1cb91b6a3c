package config

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func FuzzRelease(f *testing.F) {
	f.Add(`policy_paths = ["policy.d"]
		policy "naming" {
			mode   = "ratchet"
			params = { max = 3 }
		}
		plugin "tidy" { path = "tidy.wasm" }
		exempt "naming" {
			services = ["old_*"]
			reason   = "legacy"
		}`)
	f.Add(`policy_paths = ["../up", "https://example.com/bundle.tar.gz"]`)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content string) {
		testenv.Must(t, os.WriteFile(dir+"/registrar.hcl", []byte(content), 0o600))
		h, err := Default().Hooks.LoadRelease(dir + "/registrar.hcl")
		if err != nil {
			return
		}
		paths := slices.Clone(h.PolicyPaths)
		for _, plugin := range h.Plugins {
			paths = append(paths, plugin.Path)
		}
		for _, path := range paths {
			if inside, err := filepath.Rel(dir, path); err != nil || !filepath.IsLocal(inside) {
				t.Errorf("it names %q, outside its folder", path)
			}
		}
	})
}
