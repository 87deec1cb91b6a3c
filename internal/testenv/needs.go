package testenv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	// offlineVariable tells scripts/tool to fetch nothing.
	offlineVariable = "REGISTRAR_TOOLS_OFFLINE"
	// skipsVariable names a file that collects the reasons for skips, which go test shows only with -v.
	skipsVariable = "REGISTRAR_TEST_SKIPS"
)

// FindTool returns the path of a program, which scripts/tool fetches if need be.
// A new tool also goes into the list in scripts/test.
func FindTool(name string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(Root(), "scripts", "tool"), name)
	cmd.Stderr = &stderr
	dir, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s (%w)", bytes.TrimSpace(stderr.Bytes()), err)
	}
	return filepath.Join(strings.TrimSpace(string(dir)), name), nil
}

// Tool is FindTool for a test, which is skipped without the tool, except in CI.
// Under -short it is skipped in any case.
func Tool(t testing.TB, name string) string {
	t.Helper()
	skipIfShort(t, name)
	path, err := FindTool(name)
	if err != nil {
		Unavailable(t, err.Error())
	}
	return path
}

// PathWith returns a PATH variable for a command that runs the tools by their names.
func PathWith(t testing.TB, tools ...string) string {
	t.Helper()
	var programs []string
	for _, name := range tools {
		programs = append(programs, Tool(t, name))
	}
	return pathWith(programs)
}

// pathWith adds no folder in which PATH finds the program already, since one
// such as /usr/bin might then hide the user's choice of another program.
func pathWith(programs []string) string {
	path := os.Getenv("PATH")
	for _, program := range programs {
		if found, _ := exec.LookPath(filepath.Base(program)); found != program {
			path = filepath.Dir(program) + string(os.PathListSeparator) + path
		}
	}
	return "PATH=" + path
}

// Unavailable skips a test that lacks something, or fails it in CI.
func Unavailable(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal(why)
	}
	if path := os.Getenv(skipsVariable); path != "" {
		skips, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
		Must(t, err)
		defer func() { _ = skips.Close() }()
		summary, _, _ := strings.Cut(why, "\n")
		_, err = fmt.Fprintln(skips, summary)
		Must(t, err)
	}
	t.Skip(why)
}

func skipIfShort(t testing.TB, need string) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out a test that needs " + need)
	}
}
