//go:build !unix

package command

import "os/exec"

// cancelWholeGroup leaves the default, which ends only the command itself.
func cancelWholeGroup(*exec.Cmd) {}
