package catalog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// JudgeOnce judges a service that may repeat what the catalog has stored, without making an edit twice: a client
// that reads "eu-db" and writes it back must not get "eu-eu-db". It returns the submission that it has judged.
//
// In place of each repeated value it tries what hooks may have made it from, and keeps that only if they turn it
// into the value that was sent. So the result is always what hooks make of something that the client could have
// sent. last is the service's record, or nil. Without it, only an added prefix or suffix can be recognised.
func JudgeOnce(
	sent, stored model.Service, last *ledger.Record, judge func(model.Service) (model.Decision, error),
) (model.Service, model.Decision, error) {
	repeated, origins := valuesOf(sent).sharedWith(valuesOf(stored)), values{}
	fromResults := map[string]bool{} // these are not the client's, though a new result no longer gives them
	if last != nil {
		// A check that hooks have added stays as it is, since the catalog keeps it whatever they say now.
		submitted := last.Submitted
		for _, c := range last.Admitted.Checks {
			if !ledger.HasCheck(submitted.Checks, c.ID) {
				submitted.Checks = append(slices.Clip(submitted.Checks), c)
			}
		}
		original, unprobed := valuesOf(submitted), valuesOf(last.AdmittedUnprobed())
		for path, value := range repeated.sharedWith(valuesOf(last.Admitted)) {
			if original[path] != value {
				origins[path], fromResults[path] = original[path], unprobed[path] != value
			}
		}
	}
	guessed := map[string]bool{} // each value gets one guess, so the loop ends
	for {
		submission := origins.putInto(sent)
		d, err := judge(submission)
		if err != nil || d.Verdict == model.Error {
			return submission, d, err
		}
		result, tried := valuesOf(d.Service), maps.Clone(origins)
		for path, value := range repeated {
			if result[path] == value || fromResults[path] {
				continue
			}
			delete(origins, path)
			if _, wasReplaced := tried[path]; !wasReplaced && !guessed[path] {
				guessed[path] = true
				if origin := withoutAffixes(path, value, result); origin != "" {
					origins[path] = origin
				}
			}
		}
		if maps.Equal(origins, tried) {
			return submission, d, nil
		}
	}
}

// withoutAffixes takes from a text what hooks have just put around it, if it has that already. It is empty otherwise.
func withoutAffixes(path string, value any, result values) string {
	text, _ := value.(string)
	for _, other := range slices.Sorted(maps.Keys(result)) {
		bothAreTags := strings.HasPrefix(path, tagsPath) && strings.HasPrefix(other, tagsPath)
		if other != path && !bothAreTags {
			continue
		}
		edited, _ := result[other].(string)
		prefix, suffix, isAround := strings.Cut(edited, text)
		origin := strings.TrimSuffix(strings.TrimPrefix(text, prefix), suffix)
		if isAround && prefix+origin+suffix == text {
			return origin
		}
	}
	return ""
}

// values are the strings, numbers and booleans in the JSON of a service. The path names
// a tag by its text and a check by its ID, so that their order does not matter.
type values map[string]any

const tagsPath = "/tags/"

func valuesOf(s model.Service) values {
	all := values{}
	rewrite("", jsontree.Of(s), func(path string, value any) any {
		all[path] = value
		return value
	})
	return all
}

func (v values) sharedWith(other values) values {
	shared := maps.Clone(v)
	maps.DeleteFunc(shared, func(path string, value any) bool { return other[path] != value })
	return shared
}

// putInto returns a service with these values in place of its own. nil takes one out.
func (v values) putInto(s model.Service) model.Service {
	if len(v) == 0 {
		return s
	}
	tree := rewrite("", jsontree.Of(s), func(path string, value any) any {
		if replacement, found := v[path]; found {
			return replacement
		}
		return value
	})
	var changed model.Service
	_ = json.Unmarshal(jsontree.Raw(tree), &changed) // each value is from the same place in another service
	return changed.WithDefaults()
}

// rewrite passes each value of a JSON tree through change. It leaves out what becomes nil or has nothing left.
func rewrite(path string, tree any, change func(path string, value any) any) any {
	switch tree := tree.(type) {
	case map[string]any:
		wasEmpty := len(tree) == 0
		for name, member := range tree {
			tree[name] = rewrite(jsontree.Pointer(path, name), member, change)
		}
		maps.DeleteFunc(tree, func(_ string, member any) bool { return member == nil })
		if len(tree) == 0 && !wasEmpty {
			return nil
		}
		return tree
	case []any:
		for i, item := range tree {
			name, _ := item.(string)
			object, _ := item.(map[string]any)
			id, _ := object["id"].(string)
			tree[i] = rewrite(jsontree.Pointer(path, cmp.Or(name, id, fmt.Sprint(i))), item, change)
		}
		return slices.DeleteFunc(tree, func(item any) bool { return item == nil })
	}
	return change(path, tree)
}
