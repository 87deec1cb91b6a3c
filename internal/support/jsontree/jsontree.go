// Package jsontree compares and shows values by their JSON form. It is for values
// that always marshal, such as those of the model.
package jsontree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// Raw returns v as compact JSON, with < and > left readable.
func Raw[T any](v T) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(v)
	return bytes.TrimSpace(text.Bytes())
}

// Of returns the members of a struct as JSON has them.
func Of[T any](v T) map[string]any {
	var tree map[string]any
	_ = json.Unmarshal(Raw(v), &tree)
	return tree
}

// Equal reports whether two values have the same JSON.
func Equal[T any](a, b T) bool { return bytes.Equal(Raw(a), Raw(b)) }

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Pointer extends a JSON pointer by the name of a member.
func Pointer(parent, name string) string { return parent + "/" + pointerEscaper.Replace(name) }

// Contains reports whether whole has every field that part sets.
func Contains[T any](whole, part *T) bool {
	return part == nil || whole != nil && contains(Of(whole), Of(part))
}

func contains(whole, part any) bool {
	switch part := part.(type) {
	case map[string]any:
		object, _ := whole.(map[string]any)
		for name, value := range part {
			if !contains(object[name], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := whole.([]any)
		return slices.EqualFunc(list, part, contains)
	default:
		return reflect.DeepEqual(whole, part)
	}
}
