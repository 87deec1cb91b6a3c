package cases

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// revision is a new value for one attribute of a case. The values are decoded JSON.
type revision struct {
	attribute string
	old, new  any
	// shown says what changes, without a secret.
	shown []string
}

// revise returns the least that must change for the case to expect what was seen. It adds no expectation.
func (c *Case) revise(seen observation) (revisions []revision) {
	change := func(attribute string, before, after any) {
		if old, revised := jsontree.Raw(before), jsontree.Raw(after); string(old) != string(revised) {
			shown := fmt.Sprintf("%s: %s -> %s", attribute, redact.Known(string(old), seen.secrets), redact.Known(string(revised), seen.secrets))
			revisions = append(revisions, revision{attribute, decoded(before), decoded(after), []string{shown}})
		}
	}
	change("verdict", c.Verdict, seen.decision.Verdict)
	if len(c.Messages) > 0 {
		change("messages", c.Messages, seen.revisedMessages(c.Messages))
	}
	if c.RejectedChecks != nil {
		change("rejected_checks", *c.RejectedChecks, inOrderOf(*c.RejectedChecks, seen.rejected))
	}
	if c.Claims != nil {
		change("claims", c.Claims, seen.claims(c.Claims))
	}
	if faults := c.resultFaults(seen); len(faults) > 0 {
		revisions = append(revisions, revision{"result", c.result, c.revisedValue("result", seen.service, seen.shown, c.result), faults})
	}
	return revisions
}

func decoded(value any) any { return jsontree.Of(map[string]any{"value": value})["value"] }

// revisedMessages replaces each text that is no longer said by the likeliest message that no other text stands for.
func (seen observation) revisedMessages(wanted []string) []string {
	free := slices.DeleteFunc(slices.Clone(seen.messages), func(message string) bool {
		return slices.ContainsFunc(wanted, func(want string) bool { return seen.holds(message, want) })
	})
	revised := []string{}
	for _, want := range wanted {
		if seen.says(want) {
			revised = append(revised, want)
		} else if len(free) > 0 {
			best := slices.MaxFunc(free, func(a, b string) int { return sharedWords(a, want) - sharedWords(b, want) })
			revised, free = append(revised, best), slices.DeleteFunc(free, func(message string) bool { return message == best })
		}
	}
	return revised
}

func sharedWords(message, want string) (n int) {
	for word := range strings.FieldsSeq(want) {
		if strings.Contains(message, word) {
			n++
		}
	}
	return n
}

// inOrderOf returns the IDs, first those that were listed before.
func inOrderOf(listed, ids []string) []string {
	ordered := []string{}
	for _, id := range slices.Concat(listed, ids) {
		if slices.Contains(ids, id) && !slices.Contains(ordered, id) {
			ordered = append(ordered, id)
		}
	}
	return ordered
}

// revisedValue returns want with whatever differs taken from shown. Its arguments are those of [Case.differences].
func (c *Case) revisedValue(path string, got, shown, want any) any {
	if len(c.differences(path, got, shown, want)) == 0 {
		return want
	}
	gotObject, _ := got.(map[string]any)
	shownObject, _ := shown.(map[string]any)
	gotList, _ := got.([]any)
	shownList, _ := shown.([]any)
	if object, ok := want.(map[string]any); ok && (len(object) > 0 || c.Exact) && gotObject != nil {
		revised := map[string]any{}
		for name, member := range object {
			value := c.revisedValue(path+"."+name, gotObject[name], shownObject[name], member)
			if value != nil || member == nil || !c.Exact { // a partial case needs null to say that it is absent
				revised[name] = value
			}
		}
		for _, name := range c.leftOut(path, shownObject, revised) {
			revised[name] = withoutEmpty(path+"."+name, shownObject[name])
		}
		return revised
	}
	if list, ok := want.([]any); ok && len(list) > 0 && len(gotList) > 0 && len(gotList) == len(shownList) {
		return c.revisedList(path, gotList, shownList, list)
	}
	if c.Exact {
		return withoutEmpty(path, shown)
	}
	return shown
}

// revisedList keeps the items that still hold, wherever they now are. A new object names what the others name.
func (c *Case) revisedList(path string, got, shown, want []any) []any {
	models := pair(len(got), len(want),
		func(i, j int) bool { return len(c.differences(path, got[i], shown[i], want[j])) == 0 },
		func(i, j int) bool { return haveOneID(shown[i], want[j]) },
		func(int, int) bool { return true })
	named := map[string]any{}
	for _, item := range want {
		object, _ := item.(map[string]any)
		maps.Copy(named, object)
	}
	revised := make([]any, len(got))
	for i, j := range models {
		if j >= 0 {
			revised[i] = c.revisedValue(path, got[i], shown[i], want[j])
			continue
		}
		object, _ := shown[i].(map[string]any)
		like := maps.Clone(named)
		maps.DeleteFunc(like, func(name string, _ any) bool { return object[name] == nil })
		if len(like) == 0 && object["id"] != nil {
			like["id"] = object["id"]
		}
		revised[i] = c.revisedValue(path, got[i], shown[i], like)
	}
	return revised
}

func haveOneID(a, b any) bool {
	first, _ := a.(map[string]any)
	second, _ := b.(map[string]any)
	id, hasID := first["id"].(string)
	return hasID && second["id"] == id
}

// pair gives each of n new items the index of one of m old ones, or -1. It tries one test after the other.
func pair(n, m int, tests ...func(newIndex, oldIndex int) bool) []int {
	olds, isTaken := slices.Repeat([]int{-1}, n), make([]bool, m)
	for _, fits := range tests {
		for i := range n {
			for j := 0; j < m && olds[i] < 0; j++ {
				if !isTaken[j] && fits(i, j) {
					olds[i], isTaken[j] = j, true
				}
			}
		}
	}
	return olds
}
