package hooks

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

// Mutation is a hook's answer in the mutate phase.
type Mutation struct {
	// Set is a JSON merge patch (RFC 7386) on the service, in which "checks" is an
	// object keyed by check ID. A chain does not change it, so a hook may give it again.
	Set map[string]any
	// RemoveTags and AddTags are applied after Set, in that order.
	RemoveTags []string
	AddTags    []string
}

// Validation is a hook's answer in the validate phase.
type Validation struct {
	Deny         []string
	Warn         []string
	RejectChecks []Rejection
	Claims       []Claim
	// Firm has the texts of Deny that neither an exemption nor the mode [Ratchet] softens, and Unwaivable those that no exemption does.
	Firm, Unwaivable map[string]bool
	// Basis may say, for a text of Deny or Warn, whether it rests on a check's
	// definition. It matters only if the input has GuessedChecks.
	Basis map[string]model.Basis
}

// Rejection leaves one check out of its service.
type Rejection struct {
	ID     string
	Reason string
}

func (r Rejection) asWarning() string {
	return fmt.Sprintf("would reject check %q: %s", r.ID, r.Reason)
}

var (
	mutateKeys   = []string{"set", "remove_tags", "add_tags"}
	validateKeys = []string{"deny", "warn", "reject_checks", "claims"}
)

// ParseMutation reads a JSON answer. Anything of the wrong shape is an error,
// and so is an answer that reports one.
func ParseMutation(answer []byte, limits Limits) (m Mutation, err error) {
	fields, err := parseAnswer(answer, limits, mutateKeys, validateKeys)
	if err != nil {
		return m, err
	}
	if set := fields["set"]; set != nil {
		var ok bool
		m.Set, ok = set.(map[string]any)
		if !ok {
			return m, fmt.Errorf("set must be an object, not %s", kindOf(set))
		}
	}
	err = cmp.Or(
		readList(&m.RemoveTags, fields, "remove_tags", "a string", text),
		readList(&m.AddTags, fields, "add_tags", "a string", text),
	)
	return m, err
}

// ParseValidation is [ParseMutation] for the validate phase.
func ParseValidation(answer []byte, limits Limits) (v Validation, err error) {
	fields, err := parseAnswer(answer, limits, validateKeys, mutateKeys)
	if err != nil {
		return v, err
	}
	const aMessage = `a string or an object with "msg"`
	err = cmp.Or(
		readList(&v.Deny, fields, "deny", aMessage, message),
		readList(&v.Warn, fields, "warn", aMessage, message),
		readList(&v.Claims, fields, "claims",
			`an object with the strings "key" and "holder", perhaps "partial" and "implied_by", and nothing else`, claim),
		readList(&v.RejectChecks, fields, "reject_checks",
			`an object with the strings "id" and "reason" and nothing else`, rejection),
	)
	return v, err
}

func parseAnswer(answer []byte, limits Limits, allowed, otherPhase []string) (map[string]any, error) {
	if len(answer) == 0 {
		return nil, nil
	}
	if err := limits.check("the answer", answer); err != nil {
		return nil, err
	}
	value, err := decodeJSON[any](answer)
	if err != nil {
		return nil, fmt.Errorf("the answer is not JSON: %w", err)
	}
	fields, ok := value.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("the answer must be an object, not %s", kindOf(value))
	}
	if reported, ok := fields["error"]; ok && reported != nil {
		return nil, fmt.Errorf("it reported: %v", reported)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		switch {
		case slices.Contains(otherPhase, name):
			return nil, fmt.Errorf("%q belongs to the other phase; this one takes %s", name, strings.Join(allowed, ", "))
		case name != "error" && !slices.Contains(allowed, name):
			return nil, fmt.Errorf("the answer has the unknown key %q; this phase takes %s", name, strings.Join(allowed, ", "))
		}
	}
	return fields, nil
}

// decodeJSON keeps numbers as they are written: a proxy's config may hold integers that a float cannot.
func decodeJSON[T any](data []byte) (value T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	if err == nil && len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		err = errors.New("more follows the first value")
	}
	return value, err
}

func readList[T any](list *[]T, fields map[string]any, name, want string, convert func(any) (T, bool)) error {
	items, ok := fields[name].([]any)
	if !ok && fields[name] != nil {
		return fmt.Errorf("%s must be a list, not %s", name, kindOf(fields[name]))
	}
	for _, item := range items {
		value, ok := convert(item)
		if !ok {
			return fmt.Errorf("each item of %s must be %s; one is %s", name, want, kindOf(item))
		}
		*list = append(*list, value)
	}
	return nil
}

func text(item any) (string, bool) {
	s, ok := item.(string)
	return s, ok
}

func message(item any) (string, bool) {
	if object, ok := item.(map[string]any); ok {
		item = object["msg"]
	}
	return text(item)
}

func rejection(item any) (Rejection, bool) {
	object, _ := item.(map[string]any)
	id, hasID := text(object["id"])
	reason, hasReason := text(object["reason"])
	return Rejection{ID: id, Reason: reason}, hasID && hasReason && len(object) == 2
}

func claim(item any) (Claim, bool) {
	object, _ := item.(map[string]any)
	key, hasKey := text(object["key"])
	holder, hasHolder := text(object["holder"])
	for name, value := range object {
		if _, isText := value.(string); !isText || !slices.Contains([]string{"key", "holder", "partial", "implied_by"}, name) {
			return Claim{}, false
		}
	}
	partial, _ := object["partial"].(string)
	impliedBy, _ := text(object["implied_by"])
	ways := slices.Compact(slices.Sorted(strings.FieldsSeq(partial)))
	return Claim{Key: key, Holder: holder, Partial: strings.Join(ways, " "), ImpliedBy: impliedBy}, hasKey && hasHolder
}

func kindOf(value any) string {
	switch value.(type) {
	case nil:
		return "null"
	case string:
		return "a string"
	case bool:
		return "a boolean"
	case []any:
		return "a list"
	case map[string]any:
		return "an object"
	default:
		return "a number"
	}
}
