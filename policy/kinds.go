package policy

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/open-policy-agent/opa/v1/types"
)

// kinds is a set of Rego's types. Strings that only their quotes keep from being another type are kinds of their own.
type kinds uint16

const (
	kindNull kinds = 1 << iota
	kindBoolean
	kindNumber
	kindText
	kindQuotedNumber
	kindQuotedTrue
	kindQuotedFalse
	kindList
	kindObject
	kindSet

	kindString = kindText | kindQuotedNumber | kindQuotedTrue | kindQuotedFalse
	kindAny    = kindSet<<1 - 1
)

// kindOf takes a value with encoding/json's types.
func kindOf(value any) kinds {
	switch value := value.(type) {
	case bool:
		return kindBoolean
	case json.Number:
		return kindNumber
	case string:
		return kindOfString(value)
	case []any:
		return kindList
	case map[string]any:
		return kindObject
	}
	return kindNull
}

func kindOfString(text string) kinds {
	switch text {
	case "true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON":
		return kindQuotedTrue
	case "false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF":
		return kindQuotedFalse
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return kindQuotedNumber
	}
	return kindText
}

// kindsOfType gives every kind for a type that is not known.
func kindsOfType(t types.Type) (k kinds) {
	switch t := t.(type) {
	case *types.NamedType:
		return kindsOfType(t.Type)
	case types.Null:
		return kindNull
	case types.Boolean:
		return kindBoolean
	case types.Number:
		return kindNumber
	case types.String:
		return kindString
	case *types.Array:
		return kindList
	case *types.Object:
		return kindObject
	case *types.Set:
		return kindSet
	case types.Any:
		for _, one := range t {
			k |= kindsOfType(one)
		}
	}
	if k == 0 {
		return kindAny
	}
	return k
}

// types returns k with every kind of string if it has one.
func (k kinds) types() kinds {
	if k&kindString != 0 {
		return k | kindString
	}
	return k
}

// lookalikes returns the kinds that differ from those of k only by quotes.
func (k kinds) lookalikes() (alike kinds) {
	for _, pair := range [][2]kinds{{kindNumber, kindQuotedNumber}, {kindBoolean, kindQuotedTrue | kindQuotedFalse}} {
		for i := range pair {
			if k&pair[i] != 0 {
				alike |= pair[1-i]
			}
		}
	}
	return alike
}

func (k kinds) String() string {
	var names []string
	for _, t := range []struct {
		kinds
		name string
	}{
		{kindBoolean, "a boolean"}, {kindNumber, "a number"}, {kindString, "a string"},
		{kindList, "a list"}, {kindObject, "an object"}, {kindSet, "a set"}, {kindNull, "null"},
	} {
		if k&t.kinds != 0 {
			names = append(names, t.name)
		}
	}
	return strings.Join(names, " or ")
}
