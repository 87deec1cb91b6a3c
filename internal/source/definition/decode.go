package definition

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

// decoder fills values of the model from nodes.
type decoder struct {
	// apiBody is set for a body of the HTTP API, whose rules differ a little from a file's.
	apiBody          bool
	errors, warnings []*lineError
	// checkOwners are the service_id keys of checks that stand inside the service.
	checkOwners []*node
}

func (d *decoder) fail(line int, format string, args ...any) {
	if len(d.errors) <= maxProblems {
		d.errors = append(d.errors, errorAt(line, format, args...))
	}
}

func (d *decoder) warn(line int, format string, args ...any) {
	if len(d.warnings) <= maxProblems {
		d.warnings = append(d.warnings, errorAt(line, format, args...))
	}
}

// fold makes snake_case and CamelCase one spelling.
func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// aliases are the other names that Consul knows for a field, folded.
var aliases = map[reflect.Type]map[string]string{
	reflect.TypeFor[core.Service]():  {"check": "checks"},
	reflect.TypeFor[core.Check]():    checkAliases,
	reflect.TypeFor[topLevelCheck](): checkAliases,
}

var checkAliases = map[string]string{"checkid": "id", "scriptargs": "args"}

var durationFields = []string{"interval", "timeout", "ttl", "deregistercriticalserviceafter"}

// fieldIndexes caches, for each struct type, the fields by folded name.
var fieldIndexes sync.Map

func fieldsOf(typ reflect.Type) map[string][]int {
	if known, ok := fieldIndexes.Load(typ); ok {
		return known.(map[string][]int)
	}
	fields := map[string][]int{}
	for _, field := range reflect.VisibleFields(typ) {
		if !field.Anonymous {
			fields[fold(field.Name)] = field.Index
		}
	}
	fieldIndexes.Store(typ, fields)
	return fields
}

func (d *decoder) into(n *node, v reflect.Value, path string) {
	if n.kind == kindNull {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
			if weights, ok := v.Interface().(*core.Weights); ok && !d.apiBody {
				*weights = core.Weights{Passing: 1, Warning: 1} // the agent defaults each one in a file
			}
		}
		d.into(n, v.Elem(), path)
	case reflect.Struct, reflect.Map:
		for _, object := range n.each() { // HCL converted to JSON wraps each block in a list
			if !d.is(object, kindObject, path) {
				continue
			}
			if v.Kind() == reflect.Struct {
				d.intoStruct(object, v, path)
			} else {
				d.intoMap(object, v, path)
			}
		}
	case reflect.Slice:
		d.intoSlice(n, v, path)
	case reflect.Interface:
		v.Set(reflect.ValueOf(d.plain(n, path)))
	default:
		d.intoScalar(n, v, path)
	}
}

func (d *decoder) is(n *node, want kind, path string) bool {
	if n.kind != want {
		d.fail(n.line, "%s must be %s, not %s", path, want, n.kind)
	}
	return n.kind == want
}

func (d *decoder) intoStruct(n *node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	seen := map[string]int{}
	for _, m := range d.inConsulOrder(n.members) {
		name := fold(m.name)
		name = cmp.Or(aliases[v.Type()][name], name)
		index, known := fields[name]
		if !known {
			d.unknownKey(m, v.Type(), path)
			continue
		}
		field, value := v.FieldByIndex(index), m.value
		if !accumulates(field.Type()) {
			d.noteRepeat(seen, name, m, path)
		}
		if nanoseconds, err := strconv.ParseInt(value.text, 10, 64); err == nil && d.apiBody && value.kind == kindNumber && slices.Contains(durationFields, name) {
			if nanoseconds == 0 {
				continue
			}
			value = &node{kind: kindString, line: value.line, text: time.Duration(nanoseconds).String()}
		}
		if fold(m.name) == "check" && value.kind == kindObject && len(value.members) == 0 {
			continue // Consul takes an empty check for none
		}
		d.into(value, field, path+"."+m.name)
	}
}

// unknownKey reports a key that the model lacks, unless Consul accepts it to no effect.
func (d *decoder) unknownKey(m member, typ reflect.Type, path string) {
	switch name, inCheck := fold(m.name), typ == reflect.TypeFor[core.Check](); {
	case inCheck && name == "serviceid":
		d.checkOwners = append(d.checkOwners, m.value)
	case inCheck && name == "token":
		if m.value.text != "" {
			d.warn(m.line, "%s.%s is not used; a check is registered with its service's token", path, m.name)
		}
	case typ == reflect.TypeFor[core.ExposePath]() && name == "parsedfromcheck" && m.value.text == "false":
		// Consul's Go client writes this into every body.
	default:
		d.fail(m.line, "%s has the unknown key %.100q%s", path, m.name, hint(m.name, typ))
	}
}

// inConsulOrder orders "check" and "checks" as Consul does wherever they stand in
// the text, since default check IDs are numbered. The API takes "check" first,
// and a file takes it last.
func (d *decoder) inConsulOrder(members []member) []member {
	last := "check"
	if d.apiBody {
		last = "checks"
	}
	var first, rest []member
	for _, m := range members {
		if fold(m.name) == last {
			rest = append(rest, m)
		} else {
			first = append(first, m)
		}
	}
	return append(first, rest...)
}

// accumulates reports whether a repeated key adds to a field rather than replacing it.
func accumulates(typ reflect.Type) bool {
	if typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
		typ = typ.Elem()
	}
	return typ.Kind() == reflect.Struct || typ.Kind() == reflect.Map
}

func (d *decoder) noteRepeat(seen map[string]int, name string, m member, path string) {
	if first, repeated := seen[name]; repeated {
		d.warn(m.line, "%s.%s is set twice; this replaces the value of line %d", path, m.name, first)
	}
	seen[name] = m.line
}

func (d *decoder) intoMap(n *node, v reflect.Value, path string) {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	members := n.members
	if v.Type().Elem().Kind() == reflect.Interface {
		members = blocksAsLists(members)
	}
	seen := map[string]int{}
	for _, m := range members {
		d.noteRepeat(seen, m.name, m, path)
		if !utf8.ValidString(m.name) {
			d.fail(m.line, "%s has a key that is not valid UTF-8", path)
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.into(m.value, element, path+"."+m.name)
		v.SetMapIndex(reflect.ValueOf(m.name), element)
	}
}

func (d *decoder) intoSlice(n *node, v reflect.Value, path string) {
	if !accumulates(v.Type()) {
		if !d.is(n, kindList, path) {
			return
		}
		v.SetZero()
	}
	for _, item := range n.each() {
		if item.kind == kindNull {
			d.fail(item.line, "%s holds a null", path)
		}
		element := reflect.New(v.Type().Elem()).Elem()
		if d.into(item, element, path); len(d.errors) > 0 {
			continue // nothing of it will be used
		}
		v.Set(reflect.Append(v, element))
	}
}

// intoScalar never quotes the value in an error, since it may be a secret.
func (d *decoder) intoScalar(n *node, v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.String:
		if d.is(n, kindString, path) && !utf8.ValidString(n.text) {
			d.fail(n.line, "%s is not valid UTF-8", path)
		}
		v.SetString(n.text)
	case reflect.Bool:
		v.SetBool(d.is(n, kindBool, path) && n.text == "true")
	default:
		if !d.is(n, kindNumber, path) {
			return
		}
		number, err := strconv.ParseFloat(n.text, 64)
		switch {
		case err == nil && v.Kind() == reflect.Float64:
			v.SetFloat(number)
		case err == nil && number == float64(int32(number)):
			v.SetInt(int64(number))
		case v.Kind() == reflect.Float64:
			d.fail(n.line, "%s is too large a number", path)
		default:
			d.fail(n.line, "%s must be a whole number below 2^31", path)
		}
	}
}

// plain returns a free-form value, such as a proxy's config, with encoding/json's types.
func (d *decoder) plain(n *node, path string) any {
	switch n.kind {
	case kindObject:
		return decodeAs[map[string]any](d, n, path)
	case kindList:
		list := []any{}
		for _, item := range n.items {
			list = append(list, d.plain(item, path))
		}
		return list
	case kindNumber:
		return decodeAs[float64](d, n, path)
	case kindBool:
		return n.text == "true"
	case kindNull:
		return nil
	}
	return decodeAs[string](d, n, path)
}

func decodeAs[T any](d *decoder, n *node, path string) (value T) {
	d.into(n, reflect.ValueOf(&value).Elem(), path)
	return value
}

// blocksAsLists makes one list of the objects that share a name, as HCL means them.
func blocksAsLists(members []member) []member {
	var merged []member
	first := map[string]int{}
	for _, m := range members {
		i, repeated := first[m.name]
		switch {
		case m.value.kind != kindObject:
			merged = append(merged, m)
		case !repeated:
			first[m.name] = len(merged)
			merged = append(merged, m)
		default:
			merged[i].value = &node{kind: kindList, line: merged[i].line, items: append(merged[i].value.each(), m.value)}
		}
	}
	return merged
}

func hint(name string, typ reflect.Type) string {
	if fold(name) == "script" {
		return `; Consul replaced it with args = ["command", "argument"]`
	}
	var names []string
	for _, field := range reflect.VisibleFields(typ) {
		if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag == "-" {
			names = append(names, strings.ToLower(field.Name))
		} else if tag != "" {
			names = append(names, tag)
		}
	}
	return suggest.Hint(name, names)
}
