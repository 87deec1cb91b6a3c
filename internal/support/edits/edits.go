// Package edits puts the changes to a service into words.
package edits

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/logs"
)

// Lines gives a change as lines of a diff, each of which starts with +, - or ~. A tag has a line of its own.
func Lines(c model.Change) (lines []string) {
	field := strings.NewReplacer("/", ".", "~1", "/", "~0", "~").Replace(c.Path[1:])
	removed, added := listChange(c)
	for _, item := range removed {
		lines = append(lines, fmt.Sprintf("- %s: %q", field, item))
	}
	for _, item := range added {
		lines = append(lines, fmt.Sprintf("+ %s: %q", field, item))
	}
	switch {
	case len(lines) > 0:
		return lines
	case string(c.From) == "null":
		return []string{fmt.Sprintf("+ %s: %s", field, c.To)}
	case string(c.To) == "null":
		return []string{fmt.Sprintf("- %s: %s", field, c.From)}
	}
	return []string{fmt.Sprintf("~ %s: %s -> %s", field, c.From, c.To)}
}

func listChange(c model.Change) (removed, added []string) {
	var from, to []string
	if !strings.HasSuffix(c.Path, "/tags") || json.Unmarshal(c.From, &from) != nil || json.Unmarshal(c.To, &to) != nil {
		return nil, nil
	}
	return logs.Added(to, from), logs.Added(from, to)
}

// Overlap reports whether two paths of changes are the same, or one is inside the other.
func Overlap(a, b string) bool {
	return strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b+"/", a+"/")
}

// IsOfCheck reports whether a path is that of a whole check.
func IsOfCheck(path, id string) bool { return strings.HasSuffix(path, jsontree.Pointer("/checks", id)) }
