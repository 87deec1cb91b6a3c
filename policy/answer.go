package policy

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/hooks"
)

// undefinedText is what a template string gives for a value that does not exist.
const undefinedText = "<undefined>"

// loadTimeout bounds an evaluation at load.
const loadTimeout = 10 * hooks.DefaultTimeout

// answer is what one phase says, read by the parser that reads a plugin's. It has a mutation or a validation.
type answer struct {
	mutation   hooks.Mutation
	validation hooks.Validation
	// bytes is its size as JSON.
	bytes int
}

// clone has lists of its own, to which a caller may add. The patch stays shared, since a chain only reads it.
func (a answer) clone() answer {
	m, v := &a.mutation, &a.validation
	m.AddTags, m.RemoveTags = slices.Clone(m.AddTags), slices.Clone(m.RemoveTags)
	v.Deny, v.Warn = slices.Clone(v.Deny), slices.Clone(v.Warn)
	v.RejectChecks, v.Claims = slices.Clone(v.RejectChecks), slices.Clone(v.Claims)
	return a
}

func readMutation(values map[string]any, limits hooks.Limits) (answer, error) {
	if err := tidyMutation(values); err != nil || len(values) == 0 {
		return answer{}, err
	}
	text, err := json.Marshal(values)
	if err != nil {
		return answer{}, err
	}
	mutation, err := hooks.ParseMutation(text, limits)
	return answer{mutation: mutation, bytes: len(text)}, err
}

func readValidation(values map[string]any, limits hooks.Limits) (answer, error) {
	if err := tidyValidation(values); err != nil || len(values) == 0 {
		return answer{}, err
	}
	text, err := json.Marshal(values)
	if err != nil {
		return answer{}, err
	}
	validation, err := hooks.ParseValidation(text, limits)
	return answer{validation: validation, bytes: len(text)}, err
}

func tidyMutation(values map[string]any) error {
	pruneEmpty(values)
	for _, rule := range mutateRules {
		if holdsUndefined(values[rule]) {
			return undefinedError(rule)
		}
	}
	return nil
}

func tidyValidation(values map[string]any) error {
	for _, rule := range strictRules {
		if denials, ok := values[rule]; ok { // it is the only rule of its phase
			values["deny"] = denials
			delete(values, rule)
		}
	}
	if claims, ok := values[claimsRule]; ok {
		if holdsUndefined(claims) {
			return undefinedError(claimsRule)
		}
		values["claims"] = claims
		delete(values, claimsRule)
	}
	return nil
}

// pruneEmpty removes the empty objects that rules leave when they do not fire.
func pruneEmpty(object map[string]any) {
	for name, value := range object {
		if inner, ok := value.(map[string]any); ok {
			pruneEmpty(inner)
			if len(inner) == 0 {
				delete(object, name)
			}
		}
	}
}

func undefinedError(rule string) error {
	return fmt.Errorf("%s holds %s: a template string used a value that does not exist", rule, undefinedText)
}

func holdsUndefined(value any) bool {
	switch value := value.(type) {
	case string:
		return strings.Contains(value, undefinedText)
	case []any:
		return slices.ContainsFunc(value, holdsUndefined)
	case map[string]any:
		for name, item := range value {
			if holdsUndefined(name) || holdsUndefined(item) {
				return true
			}
		}
	}
	return false
}
