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
	if differOnlyInTags(from, to) {
		return []Change{{Path: "/tags", From: shownTags(from), To: shownTags(to)}}
	}
	var changes []Change
	diffTrees("", treesOf(from), treesOf(to), &changes)
	return changes
}

// differOnlyInTags finds the commonest edit, which needs no trees. It leaves to them the tags that JSON would alter.
func differOnlyInTags(from, to Service) bool {
	isAltered := func(tag string) bool { return !utf8.ValidString(tag) }
	if slices.Equal(from.Tags, to.Tags) || slices.ContainsFunc(from.Tags, isAltered) || slices.ContainsFunc(to.Tags, isAltered) {
		return false
	}
	from.Tags, to.Tags = nil, nil
	return reflect.DeepEqual(from, to)
}

func shownTags(s Service) json.RawMessage { return jsontree.Raw(Service{Tags: s.Tags}.Redacted().Tags) }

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
		names := slices.AppendSeq(slices.Collect(maps.Keys(fromObject)), maps.Keys(toObject))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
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
