package hooks

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// apply returns s as m edits it. s is left as it is.
func (m Mutation) apply(s model.Service) (model.Service, error) {
	if len(m.Set) > 0 {
		var err error
		if s, err = patchService(s, m.Set); err != nil {
			return s, err
		}
	}
	if len(m.RemoveTags)+len(m.AddTags) > 0 {
		s.Tags = editTags(s.Tags, m.RemoveTags, m.AddTags)
	}
	return s, nil
}

func editTags(tags, remove, add []string) []string {
	removed := setOf(remove)
	tags = slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return removed[tag] })
	present := setOf(tags)
	for _, tag := range add {
		if !present[tag] {
			present[tag] = true
			tags = append(tags, tag)
		}
	}
	return tags
}

func setOf[T comparable](items []T) map[T]bool {
	set := make(map[T]bool, len(items))
	for _, item := range items {
		set[item] = true
	}
	return set
}

func patchService(s model.Service, set map[string]any) (model.Service, error) {
	if patched, ok := patchMeta(s, set); ok {
		return completed(patched, s, set), nil
	}
	// A Go hook may put any type that marshals into its patch.
	set, err := recode[map[string]any](set)
	if err != nil {
		return s, fmt.Errorf("set: %w", err)
	}
	checkEdits, editsChecks := set["checks"]
	delete(set, "checks")

	bare := s
	bare.Checks = nil
	patched, err := patch(bare, set, "set")
	if err != nil {
		return s, err
	}
	if patched.ID != s.ID {
		return s, errors.New("a hook cannot change the service's id")
	}
	if id := destinationID(s); id != "" && destinationID(patched) != id {
		return s, errors.New("a hook cannot change proxy.destination_service_id")
	}
	// Recoding alone can change JSON: it drops an "expose" that has only an empty list of paths.
	if unedited, _ := recode[*model.Service](s.Sidecar()); !jsontree.Equal(patched.Sidecar(), unedited) {
		return s, errors.New("a hook cannot edit connect.sidecar_service; the sidecar is judged as a service of its own")
	}
	patched.Checks = s.Checks
	if editsChecks {
		edits, ok := checkEdits.(map[string]any)
		if !ok {
			return s, fmt.Errorf("set.checks must be an object keyed by check ID, not %s", kindOf(checkEdits))
		}
		if patched.Checks, err = patchChecks(s, edits); err != nil {
			return s, err
		}
	}
	return completed(patched, s, set), nil
}

// completed fills the gaps that set has left in what it made of a service.
func completed(patched, original model.Service, set map[string]any) model.Service {
	if _, setsPort := set["port"]; !setsPort && len(original.Ports) > 0 {
		patched.Port = 0 // it follows the default among the edited ports
	}
	return patched.WithSidecar(nil).WithDefaults().WithSidecar(original.Sidecar())
}

// patchMeta applies the commonest patch, which only sets or removes keys of meta, without recoding the service.
// It leaves to [patch] whatever is an error, and a service with text that JSON would alter.
func patchMeta(s model.Service, set map[string]any) (_ model.Service, ok bool) {
	edits, ok := set["meta"].(map[string]any)
	if !ok || edits == nil || len(set) > 1 {
		return s, false
	}
	meta := make(map[string]string, len(s.Meta)+len(edits))
	maps.Copy(meta, s.Meta)
	for key, edit := range edits {
		switch text, isText := edit.(string); {
		case isText:
			meta[key] = text
		case edit == nil && utf8.ValidString(key):
			delete(meta, key)
		default:
			return s, false
		}
	}
	s.Meta = meta
	data, err := json.Marshal(s)
	return s, err == nil && !bytes.Contains(data, []byte(`\ufffd`)) // the escape stands for a byte that is not UTF-8
}

func destinationID(s model.Service) string {
	if s.Proxy == nil {
		return ""
	}
	return s.Proxy.DestinationServiceID
}

func patchChecks(s model.Service, edits map[string]any) ([]model.Check, error) {
	checks, places := slices.Clone(s.Checks), placesOf(s.Checks)
	removed := map[int]bool{}
	for _, name := range slices.Sorted(maps.Keys(edits)) {
		path := fmt.Sprintf("set.checks[%q]", name)
		id := name
		if _, exists := places[id]; !exists && !strings.HasPrefix(id, s.ID+":") {
			id = s.ID + ":" + name // check IDs are shared by all services of an agent
		}
		i, exists := places[id]
		if edits[name] == nil {
			if exists {
				removed[i] = true
				delete(places, id)
			}
			continue
		}
		if !exists {
			i, places[id] = len(checks), len(checks)
			checks = append(checks, model.Check{ID: id})
		}

		before := checks[i]
		untyped := before
		untyped.Type = "" // it follows from the edited fields, unless the hook states it
		after, err := patch(untyped, edits[name], path)
		switch {
		case err != nil:
			return nil, err
		case after.ID != id && after.ID != name:
			return nil, fmt.Errorf("%s: a hook cannot change a check's id", path)
		case hasCommand(after) && !sameCommand(before, after):
			return nil, fmt.Errorf("%s: a hook cannot add or alter a command", path)
		}
		after.ID = id
		checks[i] = after
	}
	kept := checks[:0]
	for i, c := range checks {
		if !removed[i] {
			kept = append(kept, c)
		}
	}
	return kept, nil
}

// placesOf returns the index of the first check with each ID.
func placesOf(checks []model.Check) map[string]int {
	places := make(map[string]int, len(checks))
	for i, c := range slices.Backward(checks) {
		places[c.ID] = i
	}
	return places
}

func hasCommand(c model.Check) bool {
	return len(c.Args) > 0 || c.DockerContainerID != "" || c.Shell != ""
}

func sameCommand(a, b model.Check) bool {
	return slices.Equal(a.Args, b.Args) && a.DockerContainerID == b.DockerContainerID && a.Shell == b.Shell
}

// patch applies a JSON merge patch to a value of the model.
func patch[T any](value T, edit any, path string) (patched T, err error) {
	if err := checkShape(edit, reflect.TypeFor[T](), path); err != nil {
		return patched, err
	}
	tree, err := recode[any](value)
	if err != nil {
		return patched, err
	}
	if patched, err = recode[T](merge(tree, edit)); err != nil {
		return patched, fmt.Errorf("%s: %w", path, err)
	}
	return patched, nil
}

// merge is RFC 7386. It may change target.
func merge(target, edit any) any {
	edits, ok := edit.(map[string]any)
	if !ok {
		return edit
	}
	object, ok := target.(map[string]any)
	if !ok {
		object = map[string]any{}
	}
	for name, value := range edits {
		if value == nil {
			delete(object, name)
		} else {
			object[name] = merge(object[name], value)
		}
	}
	return object
}

// recode converts a value by way of its JSON.
func recode[To, From any](value From) (converted To, _ error) {
	data, err := json.Marshal(value)
	if err != nil {
		return converted, err
	}
	return decodeJSON[To](data)
}
