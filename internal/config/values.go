package config

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/policy-registrar/registrar/hooks"
)

// Each of these returns the zero value for an attribute that is absent or wrong.

func (l *loader) fail(at hcl.Range, format string, args ...any) {
	l.diagnostics = append(l.diagnostics, &hcl.Diagnostic{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at})
}

func (l *loader) path(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	path = filepath.Join(l.dir, path)
	if path == "-" {
		return "./-" // not standard input
	}
	return path
}

func (l *loader) address(address string) string {
	if socket, ok := strings.CutPrefix(address, "unix://"); ok {
		return "unix://" + l.path(socket)
	}
	return address
}

func decode[T string | []string](l *loader, a *hcl.Attribute) (value T) {
	if a == nil {
		return value
	}
	if _, diagnostics := a.Expr.Value(nil); diagnostics.HasErrors() {
		l.diagnostics = append(l.diagnostics, diagnostics...)
		return value
	}
	diagnostics := gohcl.DecodeExpression(a.Expr, nil, &value)
	if _, isList := any(value).([]string); isList && diagnostics.HasErrors() {
		l.fail(a.Range, `%s must be a list of strings, such as ["a", "b"]`, a.Name)
	} else {
		l.diagnostics = append(l.diagnostics, diagnostics...)
	}
	return value
}

func (l *loader) text(a *hcl.Attribute) string { return decode[string](l, a) }

func (l *loader) oneOf(a *hcl.Attribute, choices ...string) string {
	choice := l.text(a)
	if a != nil && !slices.Contains(choices, choice) {
		l.fail(a.Range, "%s %q is not one of %s", a.Name, choice, strings.Join(choices, ", "))
	}
	return choice
}

// name is text that must not be empty, since empty would mean a default.
func (l *loader) name(a *hcl.Attribute) string {
	name := l.text(a)
	if a != nil && name == "" {
		l.fail(a.Range, "%s is empty", a.Name)
	}
	return name
}

func (l *loader) names(a *hcl.Attribute) []string {
	names := decode[[]string](l, a)
	if slices.Contains(names, "") {
		l.fail(a.Range, "%s holds an empty string", a.Name)
	}
	return names
}

func (l *loader) patterns(a *hcl.Attribute) []string {
	patterns := l.names(a)
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			l.fail(a.Range, "%s: %q: %s", a.Name, pattern, err)
		}
	}
	return patterns
}

// maxLevels keeps the readers, which recurse, within their stacks.
const maxLevels = 1000

func (l *loader) number(a *hcl.Attribute, least, most int) int {
	n, err := strconv.Atoi(l.text(a))
	if a != nil && (err != nil || n < least || n > most) {
		l.fail(a.Range, "%s must be a number from %d to %d", a.Name, least, most)
		return 0
	}
	return n
}

func (l *loader) duration(a *hcl.Attribute) time.Duration {
	if a == nil {
		return 0
	}
	d, err := time.ParseDuration(l.text(a))
	if err != nil || d <= 0 {
		l.fail(a.Range, `%s must be a duration above zero, such as "10s"`, a.Name)
		return 0
	}
	return d
}

var sizePattern = regexp.MustCompile(`^([1-9][0-9]{0,9}) ?(B|KiB|MiB|GiB)?$`)

func (l *loader) size(a *hcl.Attribute) int64 {
	if a == nil {
		return 0
	}
	if match := sizePattern.FindStringSubmatch(l.text(a)); match != nil {
		n, _ := strconv.ParseInt(match[1], 10, 64)
		if shift := map[string]int{"KiB": 10, "MiB": 20, "GiB": 30}[match[2]]; n <= 4<<30>>shift {
			return n << shift
		}
	}
	l.fail(a.Range, `%s must be a number above zero, or a size such as "512KiB", up to "4GiB"`, a.Name)
	return 0
}

func (l *loader) mode(a *hcl.Attribute) hooks.Mode {
	mode := hooks.Mode(l.text(a))
	if err := mode.Check(); a != nil && err != nil {
		l.fail(a.Range, "%v", err)
	}
	return mode
}

func (l *loader) date(a *hcl.Attribute) time.Time {
	if a == nil {
		return time.Time{}
	}
	text := l.text(a)
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t
		}
	}
	l.fail(a.Range, `%s must be a date such as "2027-06-01", or a time such as "2027-06-01T12:00:00Z"`, a.Name)
	return time.Time{}
}

func (l *loader) object(a *hcl.Attribute) map[string]any {
	object, diagnostics := Object(a)
	l.diagnostics = append(l.diagnostics, diagnostics...)
	return object
}

// Object returns an attribute that is an object, with encoding/json's types.
func Object(a *hcl.Attribute) (object map[string]any, diagnostics hcl.Diagnostics) {
	if a == nil {
		return nil, nil
	}
	value, diagnostics := a.Expr.Value(nil)
	if diagnostics.HasErrors() {
		return nil, diagnostics
	}
	data, err := ctyjson.Marshal(value, value.Type())
	if err != nil || json.Unmarshal(data, &object) != nil {
		return nil, hcl.Diagnostics{{Severity: hcl.DiagError, Summary: a.Name + " must be an object", Subject: &a.Range}}
	}
	return object, nil
}

// percent is nil without the attribute.
func (l *loader) percent(a *hcl.Attribute) *int {
	if a == nil {
		return nil
	}
	digits, hasSign := strings.CutSuffix(l.text(a), "%")
	n, err := strconv.Atoi(strings.TrimSpace(digits))
	if !hasSign || err != nil || n < 0 || n > 100 {
		l.fail(a.Range, `%s must be a whole share from "0%%" to "100%%", such as "50%%"`, a.Name)
	}
	return &n
}

func (l *loader) digest(a *hcl.Attribute) string {
	text := strings.ToLower(strings.TrimSpace(l.text(a)))
	if sum, err := hex.DecodeString(text); text != "" && (err != nil || len(sum) != 8) {
		l.fail(a.Range, "%s must be the digest of 16 characters that the brake's refusal gives", a.Name)
	}
	return text
}
