package model

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Change is one edit to a service. From and To are JSON, and null where the
// field is absent. Secrets in them are redacted.
type Change struct {
	// Hook is the hook that made the edit, if one did.
	Hook string `json:"hook,omitempty"`
	// Path is a JSON pointer in which checks go by ID: "/checks/service:web/timeout".
	Path string          `json:"path"`
	From json.RawMessage `json:"from"`
	To   json.RawMessage `json:"to"`
	// Sidecar is set if a hook made the edit to the service's sidecar.
	Sidecar bool `json:"sidecar,omitempty"`
}

const sidecarPath = "/connect/sidecar_service"

// InSidecar returns an edit to a sidecar as its parent's decision has it.
func (c Change) InSidecar() Change {
	c.Sidecar, c.Path = true, sidecarPath+c.Path
	return c
}

// Relative returns c with its path from its own subject. It undoes [Change.InSidecar].
func (c Change) Relative() Change {
	if c.Sidecar {
		c.Sidecar, c.Path = false, strings.TrimPrefix(c.Path, sidecarPath)
	}
	return c
}

// Diff lists the changes from one version of a service to another, sorted by path.
func Diff(from, to Service) []Change {
	// These are the bulk of a service, and most edits leave most of them alone.
	if reflect.DeepEqual(from.Checks, to.Checks) {
		from.Checks, to.Checks = nil, nil
	}
	if reflect.DeepEqual(from.Meta, to.Meta) {
		from.Meta, to.Meta = nil, nil
	}
	if differOnlyInTagsAndMeta(from, to) {
		return diffTagsAndMeta(from, to)
	}
	var changes []Change
	diffTrees("", treesOf(from), treesOf(to), &changes)
	return changes
}

// differOnlyInTagsAndMeta finds the commonest edits, which need no trees. It leaves to them
// the text that JSON would alter, and what is null on one side only.
func differOnlyInTagsAndMeta(from, to Service) bool {
	if (from.Tags == nil) != (to.Tags == nil) || (from.Meta == nil) != (to.Meta == nil) || !from.hasUTF8Labels() || !to.hasUTF8Labels() {
		return false
	}
	from.Tags, to.Tags, from.Meta, to.Meta = nil, nil, nil, nil
	return reflect.DeepEqual(from, to)
}

func (s Service) hasUTF8Labels() bool {
	for key, value := range s.Meta {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return false
		}
	}
	return !slices.ContainsFunc(s.Tags, func(tag string) bool { return !utf8.ValidString(tag) })
}

func diffTagsAndMeta(from, to Service) (changes []Change) {
	fromShown, toShown := Service{Meta: from.Meta}.Redacted().Meta, Service{Meta: to.Meta}.Redacted().Meta
	for _, key := range keysOfEither(from.Meta, to.Meta) {
		before, was := from.Meta[key]
		if after, is := to.Meta[key]; was != is || before != after {
			changes = append(changes, Change{Path: jsontree.Pointer("/meta", key), From: rawEntry(fromShown, key), To: rawEntry(toShown, key)})
		}
	}
	if !slices.Equal(from.Tags, to.Tags) {
		changes = append(changes, Change{Path: "/tags", From: shownTags(from), To: shownTags(to)})
	}
	return changes
}

func rawEntry(meta map[string]string, key string) json.RawMessage {
	if value, ok := meta[key]; ok {
		return jsontree.Raw(value)
	}
	return json.RawMessage("null")
}

func shownTags(s Service) json.RawMessage { return jsontree.Raw(Service{Tags: s.Tags}.Redacted().Tags) }

// keysOfEither returns them sorted.
func keysOfEither[T any](a, b map[string]T) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// trees is one JSON value twice: to compare, and to show.
type trees struct{ actual, shown any }

func treesOf(s Service) trees {
	t := trees{actual: checksByID(jsontree.Of(s))}
	t.shown = t.actual
	if shown := s.Redacted(); !reflect.DeepEqual(shown, s) {
		t.shown = checksByID(jsontree.Of(shown))
	}
	return t
}

func (t trees) at(name string) trees {
	actual, _ := t.actual.(map[string]any)
	shown, _ := t.shown.(map[string]any)
	return trees{actual[name], shown[name]}
}

func diffTrees(path string, from, to trees, changes *[]Change) {
	fromObject, fromOK := from.actual.(map[string]any)
	toObject, toOK := to.actual.(map[string]any)
	if fromOK && toOK {
		for _, name := range keysOfEither(fromObject, toObject) {
			diffTrees(jsontree.Pointer(path, name), from.at(name), to.at(name), changes)
		}
	} else if !reflect.DeepEqual(from.actual, to.actual) {
		*changes = append(*changes, Change{Path: path, From: jsontree.Raw(from.shown), To: jsontree.Raw(to.shown)})
	}
}

func checksByID(service map[string]any) map[string]any {
	list, _ := service["checks"].([]any)
	byID := make(map[string]any, len(list))
	for _, item := range list {
		check, _ := item.(map[string]any)
		id, _ := check["id"].(string)
		byID[id] = check
	}
	service["checks"] = byID
	return service
}
