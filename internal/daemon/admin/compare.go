package admin

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// row is one field of a service, as submitted and as admitted. An absent value is empty.
type row struct {
	Field, Submitted, Admitted string
	// Hooks are those that edited the field, in order.
	Hooks []string
}

// Changed reports whether the row deserves attention. Secrets look alike even when edited.
func (r row) Changed() bool { return r.Submitted != r.Admitted || len(r.Hooks) > 0 }

var (
	// leadingFields come first, in this order. The rest follow by name.
	leadingFields = []string{"id", "name", "address", "port", "tags", "meta", "checks"}
	readablePath  = strings.NewReplacer("/", ".", "~1", "/", "~0", "~")
)

// compare sets the two versions of a service side by side. It needs the detail.
func compare(s status.Service) (rows []row) {
	if s.Submitted == nil {
		return nil
	}
	submitted, admitted, edits := fieldsOf(*s.Submitted), map[string]string{}, []core.Change{}
	if d := s.Decision; d != nil {
		admitted, edits = fieldsOf(d.Service), slices.Clone(d.Changes)
		for _, r := range d.RejectedChecks {
			edit := core.Change{Hook: r.Hook, Path: jsontree.Pointer("/checks", r.ID)}
			if r.Sidecar {
				edit = edit.InSidecar()
			}
			edits = append(edits, edit)
		}
	}
	paths := slices.AppendSeq(slices.Collect(maps.Keys(submitted)), maps.Keys(admitted))
	slices.SortFunc(paths, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	for _, path := range slices.Compact(paths) {
		r := row{Field: readablePath.Replace(path[1:]), Submitted: submitted[path], Admitted: admitted[path]}
		for _, edit := range edits {
			if (within(path, edit.Path) || within(edit.Path, path)) && !slices.Contains(r.Hooks, edit.Hook) {
				r.Hooks = append(r.Hooks, edit.Hook)
			}
		}
		rows = append(rows, r)
	}
	return rows
}

func within(path, parent string) bool { return strings.HasPrefix(path+"/", parent+"/") }

func rank(path string) int {
	if i := slices.IndexFunc(leadingFields, func(name string) bool { return within(path, "/"+name) }); i >= 0 {
		return i
	}
	return len(leadingFields)
}

// fieldsOf returns the values that are set, by the paths that [core.Change] uses.
func fieldsOf(s core.Service) map[string]string {
	fields := map[string]string{}
	flatten(fields, "", jsontree.Raw(s))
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
			delete(check, "id")
			flatten(fields, jsontree.Pointer(path, id), jsontree.Raw(check))
		}
	case json.Unmarshal(value, &object) == nil:
		for name, inner := range object {
			flatten(fields, jsontree.Pointer(path, name), inner)
		}
	case strings.Count(path, "/") > 1 || !slices.Contains([]string{`""`, "0", "[]"}, string(value)):
		fields[path] = string(value)
	}
}
