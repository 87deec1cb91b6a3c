package testenv

import (
	"os/exec"
	"testing"
)

// BuildCommit builds the program as it was at a commit of this repository.
func BuildCommit(t testing.TB, commit string) (program string) {
	if exec.Command("git", "-C", Root(), "cat-file", "-e", commit+"^{commit}").Run() != nil {
		t.Skipf("this copy of the repository lacks the commit %s", commit)
	}
	source, program := t.TempDir(), t.TempDir()+"/registrar"
	Run(t, Root(), nil, "sh", "-ec", `git archive "$0" | tar -xC "$1"`, commit, source)
	Run(t, source, BuildEnv, "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./cmd/registrar")
	return program
}
