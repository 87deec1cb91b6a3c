package cases

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/internal/support/text"
)

// observation is a decision in the terms of a case. Its text is in the normal form that HCL gives to all strings.
type observation struct {
	decision model.Decision
	secrets  []model.Secret
	// messages show no secret. rejected has the sorted IDs of checks.
	messages, rejected []string
	// service is the JSON form of the service, and shown is that without secrets.
	service, shown any
}

func observe(d model.Decision) observation {
	seen := observation{
		decision: d, secrets: d.Service.Secrets(),
		service: normalised(jsontree.Of(d.Service)), shown: normalised(jsontree.Of(d.Service.Redacted())),
	}
	said := text.OfEach(slices.Concat(d.Errors, d.Denials, d.Warnings, d.DryRun))
	for _, r := range d.RejectedChecks {
		said, seen.rejected = append(said, r.Hook+": "+r.Reason), append(seen.rejected, cty.NormalizeString(r.ID))
	}
	for _, message := range said {
		seen.messages = append(seen.messages, cty.NormalizeString(redact.Known(strings.ToValidUTF8(message, "\uFFFD"), seen.secrets)))
	}
	slices.Sort(seen.rejected)
	seen.rejected = slices.Compact(seen.rejected)
	return seen
}

func normalised(value any) any {
	return mapTree("", value, func(_, name string, _ any) (string, bool) { return cty.NormalizeString(name), true })
}

// withoutEmpty leaves out what an exact case need not name.
func withoutEmpty(path string, value any) any {
	return mapTree(path, value, func(path, name string, member any) (string, bool) { return name, !isEmpty(path, member) })
}

// mapTree copies decoded JSON with its text normalised. rename gives each member of an object its name, or drops it.
func mapTree(path string, value any, rename func(path, name string, member any) (_ string, keep bool)) any {
	switch value := value.(type) {
	case string:
		return cty.NormalizeString(value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = mapTree(path, item, rename)
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			if renamed, keep := rename(path, name, value[name]); keep {
				object[renamed] = mapTree(path+"."+name, value[name], rename)
			}
		}
		return object
	}
	return value
}

// isEmpty reports whether a member of the object at path says nothing. A key of the meta does, whatever its
// value. So does false, which a service has only where it is not the default.
func isEmpty(path string, member any) bool {
	switch member := member.(type) {
	case []any:
		return len(member) == 0
	case map[string]any:
		return len(member) == 0
	}
	return !strings.HasSuffix(path, ".meta") && (member == nil || member == "" || member == 0.0)
}

// claims has each key's holder, without the implied keys that are not listed.
func (seen observation) claims(listed map[string]string) map[string]string {
	claimed := map[string]string{}
	for _, claim := range seen.decision.Claims {
		key := cty.NormalizeString(claim.Key)
		if _, isListed := listed[key]; isListed || claim.ImpliedBy == "" {
			claimed[key] = cty.NormalizeString(claim.Holder)
		}
	}
	return claimed
}

func (seen observation) holds(message, want string) bool {
	return strings.Contains(message, want) || strings.Contains(message, redact.Known(want, seen.secrets))
}

func (seen observation) says(want string) bool {
	return slices.ContainsFunc(seen.messages, func(message string) bool { return seen.holds(message, want) })
}

func (c *Case) compare(d model.Decision) (faults []string) {
	if string(d.Verdict) != c.Verdict {
		faults = append(faults, strings.TrimSuffix(fmt.Sprintf("the verdict is %s, not %s: %s", d.Verdict, c.Verdict, d.Reason()), ": "))
	}
	seen := observe(d)
	for _, want := range c.Messages {
		if !seen.says(want) {
			faults = append(faults, fmt.Sprintf("no message holds %q; they are %q", redact.Known(want, seen.secrets), seen.messages))
		}
	}
	if c.RejectedChecks != nil && !slices.Equal(seen.rejected, slices.Sorted(slices.Values(*c.RejectedChecks))) {
		faults = append(faults, fmt.Sprintf("the rejected checks are %q, not %q", seen.rejected, *c.RejectedChecks))
	}
	if claimed := seen.claims(c.Claims); c.Claims != nil && !maps.Equal(claimed, c.Claims) {
		faults = append(faults, fmt.Sprintf("the claims are %s, not %s", jsontree.Raw(claimed), jsontree.Raw(c.Claims)))
	}
	return append(faults, c.resultFaults(seen)...)
}

func (c *Case) resultFaults(seen observation) []string {
	if c.result == nil && !c.Exact {
		return nil
	}
	return c.differences("result", seen.service, seen.shown, c.result)
}

// differences compares only the members of objects that want names, unless it names none or the case is
// exact. Lists must match in length. A secret may be wanted as it is, or as it is shown.
func (c *Case) differences(path string, got, shown, want any) (faults []string) {
	gotObject, _ := got.(map[string]any)
	shownObject, _ := shown.(map[string]any)
	gotList, _ := got.([]any)
	shownList, _ := shown.([]any)
	if object, ok := want.(map[string]any); ok && (len(object) > 0 || c.Exact) && gotObject != nil {
		for _, name := range slices.Sorted(maps.Keys(object)) {
			faults = append(faults, c.differences(path+"."+name, gotObject[name], shownObject[name], object[name])...)
		}
		for _, name := range c.leftOut(path, shownObject, object) {
			faults = append(faults, fmt.Sprintf("%s.%s is %s, which this exact case leaves out", path, name, jsontree.Raw(shownObject[name])))
		}
	} else if list, ok := want.([]any); ok && len(list) > 0 && len(list) == len(gotList) && len(list) == len(shownList) {
		for i := range list {
			faults = append(faults, c.differences(fmt.Sprintf("%s[%d]", path, i), gotList[i], shownList[i], list[i])...)
		}
	} else if !reflect.DeepEqual(got, want) && !isShownAs(shown, want) {
		shownText, _ := json.Marshal(shown)
		wantText, _ := json.Marshal(want)
		if !reflect.DeepEqual(got, shown) && strings.Contains(string(jsontree.Raw(shown)), redact.Placeholder) {
			wantText = []byte("what the case has") // which is as secret
		}
		faults = append(faults, fmt.Sprintf("%s is %s, not %s", path, shownText, redact.Text(string(wantText))))
	}
	return faults
}

// leftOut names the members that an exact case should name and does not.
func (c *Case) leftOut(path string, shown, want map[string]any) []string {
	if !c.Exact {
		return nil
	}
	named := map[string]bool{}
	for name := range want {
		named[name], named[redact.Text(name)] = true, true
	}
	return slices.DeleteFunc(namesOf(shown), func(name string) bool { return named[name] || isEmpty(path, shown[name]) })
}

// isShownAs also accepts a URL of which only some secrets are masked.
func isShownAs(shown, want any) bool {
	text, isText := want.(string)
	return reflect.DeepEqual(shown, want) || isText && strings.Contains(text, redact.Mask) && shown == redact.Text(text)
}
