package docker

import (
	"regexp"
	"slices"
	"strings"
	"text/template"
)

// tagFunctions are those of registrator's -tags template, except the two that fetch and parse a URL.
var tagFunctions = template.FuncMap{
	"toUpper":    strings.ToUpper,
	"toLower":    strings.ToLower,
	"strSlice":   substring,
	"sIndex":     clampedIndex,
	"mIndex":     func(key string, object map[string]string) string { return object[key] },
	"replace":    func(n int, from, to, text string) string { return strings.Replace(text, from, to, n) },
	"join":       func(separator string, list []string) string { return strings.Join(list, separator) },
	"split":      func(separator, text string) []string { return strings.Split(text, separator) },
	"splitIndex": func(i int, separator, text string) string { return clampedIndex(i, strings.Split(text, separator)) },

	"matchAllElements": matching,
	"matchFirstElement": func(pattern string, list []string) (string, error) {
		matches, err := matching(pattern, list)
		return clampedIndex(0, matches), err
	},
}

// substring takes a start and an optional end, each of which it keeps within the text.
func substring(text string, bounds ...int) string {
	if len(bounds) > 1 && bounds[1] >= bounds[0] && bounds[1] <= len(text) {
		text = text[:bounds[1]]
	}
	if len(bounds) > 0 && bounds[0] <= len(text) {
		text = text[bounds[0]:]
	}
	return text
}

// clampedIndex counts from the end for a negative index, and stops at either end.
func clampedIndex(i int, list []string) string {
	if len(list) == 0 {
		return ""
	}
	if i < 0 {
		i += len(list)
	}
	return list[min(max(i, 0), len(list)-1)]
}

func matching(pattern string, list []string) ([]string, error) {
	expression, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool { return !expression.MatchString(item) }), nil
}
