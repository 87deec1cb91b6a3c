package testenv

import (
	"path/filepath"
	"strings"
	"testing"
)

// Page returns a page of the manual, such as "clients.md".
func Page(t testing.TB, page string) string {
	t.Helper()
	return string(ReadFile(t, filepath.Join(Root(), "docs", page)))
}

// FileOnPage returns the rest of the block that starts with the comment "# NAME".
func FileOnPage(t testing.TB, page, name string) string {
	t.Helper()
	_, rest, found := strings.Cut(Page(t, page), "\n# "+name+"\n")
	if !found {
		t.Fatalf("docs/%s has no block for %s", page, name)
	}
	block, _, _ := strings.Cut(rest, "```")
	return block
}
