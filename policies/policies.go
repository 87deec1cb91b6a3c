// Package policies embeds registrar's Rego library. docs/library.md is its reference.
package policies

import (
	"embed"
	"io/fs"
)

//go:embed */*.rego
var files embed.FS

// Files returns the library: a folder for each policy, and "lib" for helpers.
func Files() fs.FS { return files }

// TestHelpers is the file among [Files] that is for the tests of policies. No policy of the library uses it.
const TestHelpers = "lib/testing.rego"
