package file

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// skip notes a file that is not read, for whoever looks for its service. It is never opened, so only its name tells which that is.
func (sc *scan) skip(origin string, entry fs.DirEntry) {
	name, reason := entry.Name(), "only files that end in .hcl or .json are read"
	extension := strings.ToLower(filepath.Ext(name))
	switch {
	case entry.IsDir() || strings.HasSuffix(name, "~") || strings.HasPrefix(extension, ".tmp"):
		return // an editor's, which comes and goes
	case isHidden(name) && (extension != ".hcl" && extension != ".json" || strings.Contains(name, "#")):
		return
	case isHidden(name):
		reason = "a hidden file is not read"
	}
	sc.skipped = append(sc.skipped, model.Skipped{Origin: origin, Names: []string{stemOf(name)}, Reason: reason})
}

// skipFolder notes the definitions in a folder that is not searched.
func (sc *scan) skipFolder(origin string, inside []fs.DirEntry) {
	skipped := model.Skipped{Origin: origin, Names: []string{filepath.Base(origin)}, Reason: "a folder inside a folder is not read"}
	for _, entry := range inside {
		if isDefinition(entry) {
			skipped.Names = append(skipped.Names, stemOf(entry.Name()))
		}
	}
	sc.skipped = append(sc.skipped, skipped)
}

// skipDamaged notes the services that each file with an error seems to declare, and does not.
func (sc *scan) skipDamaged() {
	for _, it := range sc.items {
		i := slices.IndexFunc(it.file.Problems, func(p model.Problem) bool { return !p.Warning || it.file.Blank })
		if i < 0 {
			continue
		}
		names := slices.DeleteFunc(append([]string{stemOf(it.origin)}, it.file.Mentioned...), func(name string) bool {
			return slices.ContainsFunc(it.file.Entries, func(e model.Entry) bool { return e.Service.ID == name || e.Service.Name == name })
		})
		if len(names) > 0 {
			slices.Sort(names)
			sc.skipped = append(sc.skipped, model.Skipped{Origin: it.origin, Names: slices.Compact(names), Reason: "it has an error" + atLine(it.file.Problems[i])})
		}
	}
}

func atLine(p model.Problem) string {
	if p.Line == 0 {
		return ": " + p.Message
	}
	return fmt.Sprintf(" at line %d: %s", p.Line, p.Message)
}

// stemOf is "web" for "services/.web.hcl.bak".
func stemOf(path string) string {
	stem, _, _ := strings.Cut(strings.TrimLeft(filepath.Base(path), ".~"), ".")
	return stem
}
