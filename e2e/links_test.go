package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

var (
	localLink   = regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func prose(t *testing.T, path string) string {
	return fencedBlock.ReplaceAllString(string(testenv.ReadFile(t, path)), "")
}

func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestTheManualsLinks(t *testing.T) {
	readme := filepath.Join(testenv.Root(), "README.md")
	pages, err := filepath.Glob(filepath.Join(testenv.Root(), "docs", "*.md"))
	testenv.Must(t, err)
	for _, page := range pages {
		testenv.WantText(t, prose(t, readme), "(docs/"+filepath.Base(page)+")")
	}
	for _, page := range append(pages, readme, filepath.Join(testenv.Root(), "CHANGELOG.md")) {
		for _, link := range localLink.FindAllStringSubmatch(prose(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil || link[2] != "" && !slices.Contains(anchorsOf(prose(t, target)), link[2]) {
				t.Errorf("%s: %s leads nowhere", filepath.Base(page), link[0][1:])
			}
		}
	}
}
