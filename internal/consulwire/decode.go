package consulwire

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/core/model"
)

// Dialect says whose rules a value is read by.
type Dialect int

const (
	// Definition is a service or a check in the agent's configuration.
	Definition Dialect = iota
	// SavedBody is a body of the HTTP API in a file: the API's defaults, and a file's syntax.
	SavedBody
	// request is the body of a call. Types are as strict as in encoding/json, which
	// the agent uses, a field is given once, and unknown fields become extras.
	request
)

// MaxProblems bounds what is reported of one text.
const MaxProblems = 100

// Result is what reading a value found besides the value, which is whole if there are no errors.
type Result struct {
	Errors, Warnings []*Problem
	extras           []Extra
}

// Read fills a struct of the model from n. Messages call it what.
func Read[T any](n *Node, dialect Dialect, what string, into *T) Result {
	d := decoder{dialect: dialect, lines: map[keyOf]int{}}
	if d.is(n, KindObject, what) {
		d.into(n, reflect.ValueOf(into).Elem(), what)
	}
	if s, ok := any(into).(*model.Service); ok && len(d.checkOwners) > 0 {
		d.compareOwners(s.WithDefaults())
	}
	return d.Result
}

// decoder fills values of the model from nodes.
type decoder struct {
	Result
	dialect Dialect
	// at leads to the value being read, as [Extra.Path] does.
	at []string
	// checkOwners are the service_id keys of checks that stand inside the service.
	checkOwners []*Node
	// lines has the line at which each key has been set.
	lines map[keyOf]int
}

// keyOf is a key of one struct or map, which several blocks may fill.
type keyOf struct {
	// target is the pointer to the struct, or the map's.
	target any
	name   string
}

func (d *decoder) fail(line int, format string, args ...any) {
	if len(d.Errors) <= MaxProblems {
		d.Errors = append(d.Errors, ProblemAt(line, format, args...))
	}
}

func (d *decoder) warn(line int, format string, args ...any) {
	if len(d.Warnings) <= MaxProblems {
		d.Warnings = append(d.Warnings, ProblemAt(line, format, args...))
	}
}

func (d *decoder) into(n *Node, v reflect.Value, path string) {
	if n.Kind == KindNull {
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(v.Type().Elem()))
			if weights, ok := v.Interface().(*model.Weights); ok && d.dialect == Definition {
				*weights = model.Weights{Passing: 1, Warning: 1} // the agent defaults each one in a file
			}
		}
		d.into(n, v.Elem(), path)
	case reflect.Struct, reflect.Map:
		objects := []*Node{n}
		if d.dialect != request {
			objects = n.Each() // HCL converted to JSON wraps each block in a list
		}
		for _, object := range objects {
			if !d.is(object, KindObject, path) {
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

func (d *decoder) is(n *Node, want Kind, path string) bool {
	if n.Kind != want {
		d.fail(n.Line, "%s must be %s, not %s", path, want, n.Kind)
	}
	return n.Kind == want
}

// descend reads a value that lies one step below the current one.
func (d *decoder) descend(step string, n *Node, v reflect.Value, path string) {
	d.at = append(d.at, step)
	d.into(n, v, path)
	d.at = d.at[:len(d.at)-1]
}

func (d *decoder) intoStruct(n *Node, v reflect.Value, path string) {
	fields := fieldsOf(v.Type())
	for _, m := range d.inConsulOrder(n) {
		key := Fold(m.Name)
		name := cmp.Or(aliases[v.Type()][key], key)
		field, value := fields[name], m.Value
		// A check's type is the model's own. A client must not tell hooks one that the agent would not run.
		if field == nil || d.dialect == request && field.Type == reflect.TypeFor[model.CheckType]() {
			d.unknownKey(m, v.Type(), path)
			continue
		}
		if key == "check" {
			name, value = key, d.asChecks(value) // it may stand beside "checks"
		}
		if !d.accumulates(field.Type) {
			d.noteRepeat(keyOf{v.Addr().Interface(), name}, m, path)
		}
		if d.dialect != Definition && slices.Contains(durationFields, name) {
			value = d.asDuration(value)
		}
		d.descend(field.Name, value, v.FieldByIndex(field.Index), path+"."+m.Name)
	}
}

// asChecks returns the value of "check" as one of "checks". Consul takes an empty check for none.
func (d *decoder) asChecks(n *Node) *Node {
	isSet := func(m Member) bool { return d.dialect != request || !m.Value.isZero() }
	switch {
	case n.Kind == KindNull || n.Kind == KindObject && !slices.ContainsFunc(n.Members, isSet):
		return &Node{Kind: KindNull}
	case d.dialect == request:
		return &Node{Kind: KindList, Items: []*Node{n}}
	}
	return n
}

// asDuration turns the API's nanoseconds into the model's text. Zero is no duration.
func (d *decoder) asDuration(n *Node) *Node {
	if n.Kind == KindNumber {
		nanoseconds, err := strconv.ParseFloat(n.Text, 64)
		if err != nil {
			return n
		}
		n = &Node{Kind: KindString, Line: n.Line, Text: time.Duration(nanoseconds).String()}
	} else if d.dialect != request {
		return n
	}
	if n.Text == "0s" {
		return &Node{Kind: KindNull}
	}
	return n
}

// unknownKey takes a key that the model lacks. In a file it is an error, unless Consul accepts it to no effect.
func (d *decoder) unknownKey(m Member, typ reflect.Type, path string) {
	switch name, inCheck := Fold(m.Name), typ == reflect.TypeFor[model.Check](); {
	case d.dialect == request && slices.Contains(unjudgeable, name):
		if !m.Value.IsEmpty() {
			d.fail(m.Line, "%s field %q cannot be judged, so it is not accepted", path, m.Name)
		}
	case d.dialect == request:
		value, _ := json.Marshal(m.Value.Tree())
		d.extras = append(d.extras, Extra{Path: slices.Concat(d.at), Name: m.Name, Value: value})
	case inCheck && name == "serviceid":
		d.checkOwners = append(d.checkOwners, m.Value)
	case inCheck && name == "token":
		if m.Value.Text != "" {
			d.warn(m.Line, "%s.%s is not used; a check is registered with its service's token", path, m.Name)
		}
	case typ == reflect.TypeFor[model.ExposePath]() && name == "parsedfromcheck" && m.Value.Text == "false":
		// Consul's Go client writes this into every body.
	default:
		d.fail(m.Line, "%s has the unknown key %.100q%s", path, m.Name, hint(m.Name, typ))
	}
}

// inConsulOrder orders "check" and "checks" as Consul does wherever they stand in
// the text, since default check IDs are numbered. The API takes "check" first,
// and a file takes it last.
func (d *decoder) inConsulOrder(n *Node) []Member {
	last := "check"
	if d.dialect != Definition {
		last = "checks"
	}
	end, start := n.Partition(func(key string) bool { return key == last })
	return append(start.Members, end.Members...)
}

// accumulates reports whether a repeated key adds to a field rather than replacing it.
func (d *decoder) accumulates(typ reflect.Type) bool {
	if typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice {
		typ = typ.Elem()
	}
	return d.dialect != request && (typ.Kind() == reflect.Struct || typ.Kind() == reflect.Map)
}

func (d *decoder) noteRepeat(key keyOf, m Member, path string) {
	if first, repeated := d.lines[key]; repeated && d.dialect == request {
		d.fail(m.Line, "%s.%s is set twice, in two spellings", path, m.Name)
	} else if repeated {
		d.fail(m.Line, "%s.%s is set twice, so the value of line %d would be dropped", path, m.Name, first)
	}
	d.lines[key] = m.Line
}

func (d *decoder) intoMap(n *Node, v reflect.Value, path string) {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	members := n.Members
	if v.Type().Elem().Kind() == reflect.Interface {
		members = blocksAsLists(members)
	}
	for _, m := range members {
		d.noteRepeat(keyOf{v.UnsafePointer(), m.Name}, m, path)
		if !utf8.ValidString(m.Name) {
			d.fail(m.Line, "%s has a key that is not valid UTF-8", path)
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.descend(m.Name, m.Value, element, path+"."+m.Name)
		v.SetMapIndex(reflect.ValueOf(m.Name), element)
	}
}

func (d *decoder) intoSlice(n *Node, v reflect.Value, path string) {
	if !d.accumulates(v.Type()) {
		if !d.is(n, KindList, path) {
			return
		}
		if d.dialect != request { // there "checks" follows "check", and nothing else is repeated
			v.SetZero()
		}
	}
	if d.dialect == request && v.IsNil() {
		v.Set(reflect.MakeSlice(v.Type(), 0, len(n.Items))) // an empty list is not null
	}
	for _, item := range n.Each() {
		if item.Kind == KindNull && d.dialect != request {
			d.fail(item.Line, "%s holds a null", path)
		}
		element := reflect.New(v.Type().Elem()).Elem()
		d.descend(strconv.Itoa(v.Len()), item, element, path)
		if len(d.Errors) == 0 { // otherwise nothing of it will be used
			v.Set(reflect.Append(v, element))
		}
	}
}

// intoScalar never quotes the value in an error, since it may be a secret.
func (d *decoder) intoScalar(n *Node, v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.String:
		if d.is(n, KindString, path) && !utf8.ValidString(n.Text) {
			d.fail(n.Line, "%s is not valid UTF-8", path)
		}
		v.SetString(n.Text)
	case reflect.Bool:
		v.SetBool(d.is(n, KindBool, path) && n.Text == "true")
	default:
		if !d.is(n, KindNumber, path) {
			return
		}
		number, err := strconv.ParseFloat(n.Text, 64)
		switch {
		case err == nil && v.Kind() == reflect.Float64:
			v.SetFloat(number)
		case d.dialect == request && strings.ContainsAny(n.Text, ".eE"):
			d.fail(n.Line, "%s must be a whole number", path)
		case err == nil && number == float64(int32(number)):
			v.SetInt(int64(number))
		case v.Kind() == reflect.Float64:
			d.fail(n.Line, "%s is too large a number", path)
		default:
			d.fail(n.Line, "%s must be a whole number below 2^31", path)
		}
	}
}

// plain returns a free-form value, such as a proxy's config, with encoding/json's types.
func (d *decoder) plain(n *Node, path string) any {
	switch n.Kind {
	case KindObject:
		return decodeAs[map[string]any](d, n, path)
	case KindList:
		list := []any{}
		for _, item := range n.Items {
			list = append(list, d.plain(item, path))
		}
		return list
	case KindNumber:
		return decodeAs[float64](d, n, path)
	case KindString:
		return decodeAs[string](d, n, path)
	}
	return n.Tree()
}

func decodeAs[T any](d *decoder, n *Node, path string) (value T) {
	d.into(n, reflect.ValueOf(&value).Elem(), path)
	return value
}

// blocksAsLists makes one list of the objects that share a name, as HCL means them.
func blocksAsLists(members []Member) []Member {
	var merged []Member
	first := map[string]int{}
	for _, m := range members {
		i, repeated := first[m.Name]
		switch {
		case m.Value.Kind != KindObject:
			merged = append(merged, m)
		case !repeated:
			first[m.Name] = len(merged)
			merged = append(merged, m)
		default:
			merged[i].Value = &Node{Kind: KindList, Line: merged[i].Line, Items: append(merged[i].Value.Each(), m.Value)}
		}
	}
	return merged
}

// compareOwners warns of a nested check that names another service, which Consul ignores.
func (d *decoder) compareOwners(s model.Service) {
	for _, owner := range d.checkOwners {
		if owner.Text != "" && owner.Text != s.ID && (s.Sidecar() == nil || owner.Text != s.Sidecar().ID) {
			d.warn(owner.Line, "service_id %q is not used; a check inside service %q belongs to it", owner.Text, s.ID)
		}
	}
}
