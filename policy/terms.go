package policy

import (
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
)

// plainDepth is where termOf hands over to encoding/json, which notices a cycle.
const plainDepth = 32

// converted is a Go value with its Rego value, or the zero value for none.
type converted struct {
	value reflect.Value
	term  *ast.Term
}

// termOf gives what [termByJSON] would. It converts plain values itself, and leaves the rest to that.
// The result shares with earlier, which is of the same type, the parts that are the same in both.
func termOf(value reflect.Value, earlier converted, depth int) (*ast.Term, error) {
	if earlier.term != nil && isSameValue(value, earlier.value) {
		return earlier.term, nil
	}
	if form := formOf(value.Type()); form.isPlain && depth < plainDepth {
		switch kind := value.Kind(); {
		case kind == reflect.String:
			if text := value.String(); utf8.ValidString(text) {
				return ast.InternedTerm(text), nil
			}
		case kind == reflect.Bool:
			return ast.InternedTerm(value.Bool()), nil
		case kind == reflect.Int:
			return ast.InternedTerm(int(value.Int())), nil
		case kind == reflect.Struct:
			return structTerm(value, form.members, earlier, depth+1)
		case value.IsNil():
			return ast.NullTerm(), nil
		case kind == reflect.Slice:
			return listTerm(value, depth+1)
		case kind == reflect.Map:
			return mapTerm(value, depth+1)
		default:
			return termOf(value.Elem(), converted{}, depth+1)
		}
	}
	return reflectedByJSON(value)
}

func reflectedByJSON(value reflect.Value) (*ast.Term, error) {
	if value.CanAddr() { // encoding/json then uses the methods of the pointer
		value = value.Addr()
	}
	return termByJSON(value.Interface())
}

// isSameValue looks no deeper than pointers, since nothing in an input is changed in place.
func isSameValue(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.String, reflect.Int, reflect.Bool:
		return a.Equal(b)
	case reflect.Map, reflect.Pointer:
		return a.UnsafePointer() == b.UnsafePointer()
	case reflect.Slice:
		return a.UnsafePointer() == b.UnsafePointer() && a.Len() == b.Len()
	default:
		return false
	}
}

func structTerm(value reflect.Value, members []structMember, earlier converted, depth int) (*ast.Term, error) {
	items := make([][2]*ast.Term, 0, 16)
	isAsEarlier := earlier.term != nil
	for _, m := range members {
		field := value.Field(m.index)
		if m.omitsZero && field.IsZero() || m.omitsEmpty && isEmptyInJSON(field) {
			continue
		}
		var earlierField converted
		if earlier.term != nil {
			earlierField = converted{earlier.value.Field(m.index), earlier.term.Get(m.key)}
		}
		term, err := termOf(field, earlierField, depth)
		if err != nil {
			return nil, err
		}
		items, isAsEarlier = append(items, ast.Item(m.key, term)), isAsEarlier && term == earlierField.term
	}
	if isAsEarlier && earlier.term.Value.(ast.Object).Len() == len(items) {
		return earlier.term, nil
	}
	return ast.ObjectTerm(items...), nil
}

// isEmptyInJSON is the rule of omitempty.
func isEmptyInJSON(value reflect.Value) bool {
	switch value.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return value.Len() == 0
	case reflect.Struct:
		return false
	default:
		return value.IsZero()
	}
}

func listTerm(list reflect.Value, depth int) (_ *ast.Term, err error) {
	items := make([]*ast.Term, list.Len())
	for i := range items {
		if items[i], err = termOf(list.Index(i), converted{}, depth); err != nil {
			return nil, err
		}
	}
	return ast.ArrayTerm(items...), nil
}

func mapTerm(entries reflect.Value, depth int) (*ast.Term, error) {
	items := make([][2]*ast.Term, 0, 16)
	for entry := entries.MapRange(); entry.Next(); {
		key := entry.Key().String()
		if !utf8.ValidString(key) { // it may become one with another
			return reflectedByJSON(entries)
		}
		term, err := termOf(entry.Value(), converted{}, depth)
		if err != nil {
			return nil, err
		}
		items = append(items, ast.Item(ast.InternedTerm(key), term))
	}
	return ast.ObjectTerm(items...), nil
}

// jsonForm says how encoding/json writes the values of a type.
type jsonForm struct {
	// isPlain is set if termOf knows the rules that apply to the type itself, whatever is inside it.
	isPlain bool
	members []structMember
}

type structMember struct {
	index                 int
	key                   *ast.Term
	omitsEmpty, omitsZero bool
}

// jsonForms has a *jsonForm for each reflect.Type that has been seen.
var jsonForms sync.Map

func formOf(typ reflect.Type) *jsonForm {
	if known, ok := jsonForms.Load(typ); ok {
		return known.(*jsonForm)
	}
	form := &jsonForm{}
	switch typ.Kind() {
	case reflect.Bool, reflect.Int, reflect.Pointer, reflect.Interface:
		form.isPlain = true
	case reflect.String:
		form.isPlain = typ != reflect.TypeFor[json.Number]()
	case reflect.Slice:
		form.isPlain = typ.Elem().Kind() != reflect.Uint8
	case reflect.Map:
		form.isPlain = typ.Key().Kind() == reflect.String
	case reflect.Struct:
		form.members, form.isPlain = plainMembersOf(typ)
	}
	form.isPlain = form.isPlain && !hasMethodsOf[json.Marshaler](typ) && !hasMethodsOf[encoding.TextMarshaler](typ)
	jsonForms.Store(typ, form)
	return form
}

func hasMethodsOf[Interface any](typ reflect.Type) bool {
	wanted := reflect.TypeFor[Interface]()
	return typ.Implements(wanted) || reflect.PointerTo(typ).Implements(wanted)
}

// plainMembersOf takes only a struct whose fields each have a simple name of their own, and no option but to be omitted.
func plainMembersOf(typ reflect.Type) (members []structMember, isPlain bool) {
	for field := range typ.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || !field.IsExported() && !field.Anonymous {
			continue
		}
		name, option, _ := strings.Cut(tag, ",")
		m := structMember{index: field.Index[0], key: ast.InternedTerm(name), omitsEmpty: option == "omitempty", omitsZero: option == "omitzero"}
		isSimple := name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == ""
		isTaken := slices.ContainsFunc(members, func(other structMember) bool { return other.key.Equal(m.key) })
		isKnownOption := option == "" || m.omitsEmpty || m.omitsZero && !hasMethodsOf[interface{ IsZero() bool }](field.Type)
		if field.Anonymous || !isSimple || isTaken || !isKnownOption {
			return nil, false
		}
		members = append(members, m)
	}
	return members, true
}
