package hooks

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// checkShape is stricter than encoding/json: names must match in case, and a
// list cannot hold null.
func checkShape(value any, typ reflect.Type, path string) error {
	if typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	want := map[reflect.Kind]string{
		reflect.Struct: "an object", reflect.Map: "an object", reflect.Slice: "a list", reflect.String: "a string",
		reflect.Bool: "a boolean", reflect.Int: "a number", reflect.Float64: "a number",
	}[typ.Kind()]
	if want == "" {
		return nil
	}
	if kindOf(value) != want {
		return fmt.Errorf("%s must be %s, not %s", path, want, kindOf(value))
	}

	switch value := value.(type) {
	case json.Number:
		if _, err := value.Int64(); err != nil && typ.Kind() == reflect.Int {
			return fmt.Errorf("%s must be a whole number, not %s", path, value)
		}
	case []any:
		for i, item := range value {
			if err := checkShape(item, typ.Elem(), fmt.Sprintf("%s[%d]", path, i)); err != nil {
				return err
			}
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			member := jsontree.MemberType(typ, name)
			if member == nil {
				return fmt.Errorf("%s has the unknown field %q", path, name)
			}
			if value[name] == nil {
				continue
			}
			if err := checkShape(value[name], member, path+"."+name); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkMayChange(fields []string) error {
	for _, field := range fields {
		top, key, keyed := strings.Cut(field, ".")
		typ := jsontree.MemberType(reflect.TypeFor[model.Service](), top)
		if typ == nil || top == "id" || keyed && (key == "" || strings.Contains(key, ".") || jsontree.MemberType(typ, key) == nil) {
			return fmt.Errorf("may_change: %q is not a field of a service that a hook can edit", field)
		}
	}
	return nil
}

// permitted returns an error that names the first change outside fields.
func permitted(fields []string, changes []model.Change) error {
	if fields == nil {
		return nil
	}
	for _, change := range changes {
		for _, path := range touched(change) {
			if !slices.ContainsFunc(fields, func(field string) bool {
				return strings.HasPrefix(path+"/", "/"+strings.Replace(field, ".", "/", 1)+"/")
			}) {
				return fmt.Errorf("it changed %s, but may_change allows only [%s]",
					strings.ReplaceAll(path[1:], "/", "."), strings.Join(fields, ", "))
			}
		}
	}
	return nil
}

// touched returns the path of a change or, if a whole object comes or goes, the
// paths of its members.
func touched(change model.Change) (paths []string) {
	for _, side := range []json.RawMessage{change.From, change.To} {
		var members map[string]json.RawMessage
		if strings.Count(change.Path, "/") == 1 && json.Unmarshal(side, &members) == nil {
			for _, name := range slices.Sorted(maps.Keys(members)) {
				paths = append(paths, jsontree.Pointer(change.Path, name))
			}
		}
	}
	if len(paths) == 0 {
		return []string{change.Path}
	}
	return paths
}
