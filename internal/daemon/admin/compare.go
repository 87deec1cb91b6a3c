package admin

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/edits"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// row is one field of a service, as submitted and as admitted. An absent value is empty.
type row struct {
	Field, Submitted, Admitted string
	// Edits are in the order of the hooks.
	Edits []edit
}

// edit is what one hook did to one field. Each of its steps starts with +, - or ~.
type edit struct {
	Hook  string
	Steps []string
}

// Changed reports whether the row deserves attention. Secrets look alike even when edited.
func (r row) Changed() bool { return r.Submitted != r.Admitted || len(r.Edits) > 0 }

var (
	// leadingFields come first, in this order. The rest follow by name.
	leadingFields = []string{"id", "name", "address", "port", "tags", "meta", "checks"}
	readablePath  = strings.NewReplacer("/", ".", "~1", "/", "~0", "~")
)

// compare sets the two versions of a service side by side. Without a submission, both are the registered one. It needs the detail.
func compare(s status.Service) (rows []row) {
	first := cmp.Or(s.Submitted, s.Registered)
	if first == nil {
		return nil
	}
	submitted := fieldsAt("", jsontree.Raw(first))
	admitted, byField := submitted, map[string][]edit{}
	if d := s.Decision; d != nil {
		admitted = fieldsAt("", jsontree.Raw(d.Service))
		for _, change := range d.Changes {
			for path, steps := range stepsOf(change) {
				byField[path] = append(byField[path], edit{change.Hook, steps})
			}
		}
	}
	paths := slices.Concat(slices.Collect(maps.Keys(submitted)), slices.Collect(maps.Keys(admitted)), slices.Collect(maps.Keys(byField)))
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	for _, path := range slices.Compact(paths) {
		rows = append(rows, row{readablePath.Replace(path[1:]), submitted[path], admitted[path], append(byField[path], rejections(s.Decision, path)...)})
	}
	return rows
}

// stepsOf splits a change among the fields whose values it changed. One to a whole object says nothing of those that later hooks add to it.
func stepsOf(c model.Change) map[string][]string {
	from, to, steps := fieldsAt(c.Path, c.From), fieldsAt(c.Path, c.To), map[string][]string{}
	for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to)) {
		switch {
		case from[path] == to[path] && path != c.Path:
		case strings.HasSuffix(path, "/tags") && from[path] != to[path]:
			steps[path] = tagSteps(from[path], to[path])
		case to[path] == "":
			steps[path] = []string{"- " + from[path]}
		case from[path] == "":
			steps[path] = []string{"+ " + to[path]}
		default:
			steps[path] = []string{"~ " + to[path]}
		}
	}
	return steps
}

// tagSteps takes two lists as JSON, or empty.
func tagSteps(from, to string) (steps []string) {
	change := model.Change{Path: "/tags", From: json.RawMessage(cmp.Or(from, "[]")), To: json.RawMessage(cmp.Or(to, "[]"))}
	for _, line := range edits.Lines(change) {
		steps = append(steps, strings.Replace(line, " tags:", "", 1))
	}
	return steps
}

// rejections has an edit for each hook that rejected the check with a field.
func rejections(d *model.Decision, path string) (found []edit) {
	if d == nil {
		return nil
	}
	for _, r := range d.RejectedChecks {
		check := model.Change{Path: jsontree.Pointer("/checks", r.ID)}
		if r.Sidecar {
			check = check.InSidecar()
		}
		if within(path, check.Path) {
			found = append(found, edit{r.Hook, []string{"- the check is rejected"}})
		}
	}
	return found
}

func within(path, parent string) bool { return strings.HasPrefix(path+"/", parent+"/") }

func rank(path string) int {
	if i := slices.IndexFunc(leadingFields, func(name string) bool { return within(path, "/"+name) }); i >= 0 {
		return i
	}
	return len(leadingFields)
}

// fieldsAt returns the values that are set in a part of a service, by the paths that [model.Change] uses.
func fieldsAt(path string, value json.RawMessage) map[string]string {
	fields := map[string]string{}
	flatten(fields, path, value)
	return fields
}

func flatten(fields map[string]string, path string, value json.RawMessage) {
	var object map[string]json.RawMessage
	var checks []map[string]json.RawMessage
	switch {
	case strings.HasSuffix(path, "/checks") && json.Unmarshal(value, &checks) == nil:
		for _, check := range checks {
			var id string
			_ = json.Unmarshal(check["id"], &id) // the model's own JSON
			flatten(fields, jsontree.Pointer(path, id), jsontree.Raw(check))
		}
	case json.Unmarshal(value, &object) == nil:
		if strings.HasSuffix(path[:strings.LastIndex(path, "/")+1], "/checks/") {
			delete(object, "id") // the path has it
		}
		for name, inner := range object {
			flatten(fields, jsontree.Pointer(path, name), inner)
		}
	case strings.Count(path, "/") > 1 || !slices.Contains([]string{`""`, "0", "[]"}, string(value)):
		fields[path] = string(value)
	}
}
