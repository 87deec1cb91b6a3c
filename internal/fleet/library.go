package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/fleet/release"
	"github.com/policy-registrar/registrar/policies"
)

// A release only names the policies of the embedded library, so each member runs those of its own version.

// helpers is the library's folder that every policy may import.
const helpers = "lib"

// ownLibrary has a digest for each folder of the library, of its code and the helpers'.
var ownLibrary = sync.OnceValue(func() map[string]string {
	digests := map[string]string{}
	folders, _ := fs.ReadDir(policies.Files(), ".") // they are embedded
	for _, folder := range folders {
		sum := sha256.New()
		for _, dir := range []string{folder.Name(), helpers} {
			names, _ := fs.Glob(policies.Files(), dir+"/*.rego")
			for _, name := range names {
				if code, _ := fs.ReadFile(policies.Files(), name); !strings.HasSuffix(name, "_test.rego") && name != policies.TestHelpers {
					sum.Write(code)
				}
			}
		}
		digests[folder.Name()] = fmt.Sprintf("%.4x", sum.Sum(nil))
	}
	return digests
})

// encodeLibrary gives the form in a member's registration: NAME:DIGEST, with spaces between.
func encodeLibrary(digests map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(digests)) {
		pairs = append(pairs, name+":"+digests[name])
	}
	return strings.Join(pairs, " ")
}

// libraryDigest is the version itself for a member that is too old to give digests.
func (m Listed) libraryDigest(name string) string {
	for pair := range strings.FieldsSeq(m.library) {
		if digest, found := strings.CutPrefix(pair, name+":"); found {
			return digest
		}
	}
	return "version " + m.Version
}

// libraryInUse lists the folders of the library that the release turns on or imports.
func (dc Datacenter) libraryInUse() []string {
	text := release.Text(dc.Archive)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(ownLibrary())), func(name string) bool {
		isOn := slices.ContainsFunc(dc.Release.Hooks(), func(h hooks.Hook) bool {
			return h.Kind == hooks.Policy && path.Base(h.Name) == name
		})
		return !isOn && !strings.Contains(text, "data.registrar."+name) && !strings.Contains(text, "data.registrar.lib."+name)
	})
}

// libraryGaps names the library policies that are not one rule everywhere. This command counts if it has judged instances.
func (dc Datacenter) libraryGaps(hasJudged bool) (gaps []string) {
	for _, name := range dc.libraryInUse() {
		var digests []string
		runners := map[string][]string{}
		add := func(digest, runner string) {
			if runners[digest] == nil {
				digests = append(digests, digest)
			}
			runners[digest] = append(runners[digest], runner)
		}
		for _, m := range dc.Members {
			add(m.libraryDigest(name), fmt.Sprintf("%s (%s)", m, cmp.Or(m.Version, "no version")))
		}
		if hasJudged {
			add(ownLibrary()[name], "this command")
		}
		if len(digests) > 1 {
			var groups []string
			for _, digest := range digests {
				groups = append(groups, Few(runners[digest]))
			}
			gaps = append(gaps, fmt.Sprintf("the library's %q is one rule for %s, so a service may be judged differently "+
				"when it moves; give them one version of registrar", name, strings.Join(groups, ", and another for ")))
		}
	}
	return gaps
}
