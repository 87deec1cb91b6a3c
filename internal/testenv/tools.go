// Package testenv starts real programs for the tests and the demo, on loopback only.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// patience is how long a condition may take on a busy machine.
const patience = 60 * time.Second

// Root returns the repository's folder.
func Root() string {
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "tool")); err == nil || dir == filepath.Dir(dir) {
			return dir
		}
	}
}

// startDir is inside the repository, wherever a test goes later.
var startDir, _ = os.Getwd()

// Run runs a command in dir and returns its output. It fails the test if the command fails.
func Run(t testing.TB, dir string, env []string, command ...string) string {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(command, " "), err, output)
	}
	return string(output)
}

// GoPlugin builds the Go package in dir, which is relative to the repository, as a plugin.
func GoPlugin(t testing.TB, dir string) string {
	t.Helper()
	skipIfShort(t, "a plugin built from "+dir)
	path := filepath.Join(t.TempDir(), filepath.Base(dir)+".wasm")
	Run(t, Root(), []string{"GOOS=wasip1", "GOARCH=wasm"}, "go", "build", "-buildmode=c-shared", "-ldflags=-s -w", "-o", path, "./"+dir)
	return path
}

// WAT assembles a module from WebAssembly text and returns its path.
func WAT(t testing.TB, text string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	WriteFile(t, filepath.Join(dir, "plugin.wat"), text)
	Run(t, dir, nil, append([]string{Tool(t, "wat2wasm"), "plugin.wat", "-o", "plugin.wasm"}, flags...)...)
	return filepath.Join(dir, "plugin.wasm")
}

// WriteFile replaces a file in one step, making its folder if need be.
func WriteFile(t testing.TB, path, content string) {
	t.Helper()
	temporary := filepath.Join(filepath.Dir(path), ".saving")
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(temporary, []byte(content), 0o644))
	Must(t, os.Rename(temporary, path))
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return content
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError fails the test unless err's text holds every part.
func WantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	WantText(t, err.Error(), parts...)
}

// WantText fails the test unless text holds every part.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	if !Poll(holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// Poll is Eventually for a condition that may never hold. It reports whether it did.
func Poll(holds func() bool) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}
