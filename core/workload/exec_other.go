//go:build !unix

package workload

import "os/exec"

// cancelWholeGroup leaves the default, which ends only the command itself.
func cancelWholeGroup(*exec.Cmd) {}
