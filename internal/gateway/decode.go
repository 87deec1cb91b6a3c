package gateway

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
)

// extra is a field that the model lacks. Hooks do not see it, and Consul gets it back.
type extra struct {
	// Path leads to the object by wire names; in a list, a check goes by ID and anything else by index.
	Path  []string        `json:"path"`
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// decoder fills the model from a body of the HTTP API.
type decoder struct {
	extras []extra
	errs   []error
}

var (
	otherNames = map[string][]string{"Args": {"ScriptArgs"}}
	durations  = []string{"Interval", "Timeout", "TTL", "DeregisterCriticalServiceAfter"}
	// unjudgeable are fields that some agents take, that run a command or redirect a probe, and that hooks cannot see.
	unjudgeable = []string{"Script", "ProxyHTTP", "ProxyGRPC", "ProxyDestination", "Proxy"}
)

func decodeService(body any) (core.Service, []extra, error) {
	var d decoder
	var s core.Service
	if _, err := asObject(body, "the service"); err != nil {
		return s, nil, err
	}
	d.value(body, reflect.ValueOf(&s).Elem(), nil)
	s.Token = "" // in a body it grants nothing
	delete(s.Meta, resubmitKey)
	s = s.WithDefaults()
	for _, e := range d.extras {
		owner, rest := &s, e.Path
		for len(rest) >= 2 && rest[0] == "Connect" && owner.Sidecar() != nil {
			owner, rest = owner.Sidecar(), rest[2:]
		}
		if len(rest) == 2 && rest[0] == "Checks" {
			i, _ := strconv.Atoi(rest[1])
			rest[1] = owner.Checks[i].ID
		}
	}
	return s, d.extras, errors.Join(d.errs...)
}

// standaloneCheck is the body of check/register.
type standaloneCheck struct {
	core.Check
	ServiceID, Namespace, Partition string
	Token                           core.Secret
}

func decodeCheck(body any) (standaloneCheck, []extra, error) {
	var d decoder
	var c standaloneCheck
	d.value(body, reflect.ValueOf(&c).Elem(), nil)
	if c.ID == "" {
		c.ID = c.Name
	}
	if c.Name == "" {
		d.fail(nil, "Missing check name")
	}
	for i := range d.extras {
		d.extras[i].Path = []string{"Checks", c.ID}
	}
	c.Check = core.Service{Checks: []core.Check{c.Check}}.WithDefaults().Checks[0]
	return c, d.extras, errors.Join(d.errs...)
}

func (d *decoder) fail(path []string, format string, args ...any) {
	d.errs = append(d.errs, errors.New(strings.TrimSpace(strings.Join(path, ".")+" "+fmt.Sprintf(format, args...))))
}

func (d *decoder) take(o object, names ...string) any {
	value, err := take(o, names...)
	d.errs = append(d.errs, err)
	return value
}

func (d *decoder) value(value any, into reflect.Value, path []string) {
	members, isObject := value.(object)
	items, isList := value.([]any)
	switch typ := into.Type(); {
	case value == nil:
	case typ.Kind() == reflect.Pointer:
		into.Set(reflect.New(typ.Elem()))
		d.value(value, into.Elem(), path)
	case isObject && typ.Kind() == reflect.Struct:
		d.fields(members, into, path)
	case isObject && typ.Kind() == reflect.Map && typ.Elem().Kind() == reflect.Struct:
		into.Set(reflect.MakeMap(typ))
		for _, name := range slices.Sorted(maps.Keys(members)) {
			element := reflect.New(typ.Elem()).Elem()
			d.value(members[name], element, append(slices.Clip(path), name))
			into.SetMapIndex(reflect.ValueOf(name), element)
		}
	case isList && typ.Kind() == reflect.Slice && typ.Elem().Kind() == reflect.Struct:
		into.Set(reflect.MakeSlice(typ, len(items), len(items)))
		for i, item := range items {
			d.value(item, into.Index(i), append(slices.Clip(path), strconv.Itoa(i)))
		}
	default: // the rest is as encoding/json has it, which is what Consul uses
		data, _ := json.Marshal(value)
		if json.Unmarshal(data, into.Addr().Interface()) != nil {
			d.fail(path, "has a value of the wrong type")
		}
	}
}

func (d *decoder) fields(o object, into reflect.Value, path []string) {
	isCheck := into.Type() == reflect.TypeFor[core.Check]() || into.Type() == reflect.TypeFor[standaloneCheck]()
	if into.Type() == reflect.TypeFor[core.Service]() {
		d.joinChecks(o, path)
	}
	for _, field := range reflect.VisibleFields(into.Type()) {
		if len(o) == 0 || field.Anonymous || isCheck && field.Name == "Type" {
			continue
		}
		names := append([]string{field.Name}, otherNames[field.Name]...)
		if isCheck && field.Name == "ID" {
			names = append(names, "CheckID")
		}
		value := d.take(o, names...)
		if number, ok := value.(json.Number); ok && slices.Contains(durations, field.Name) {
			nanoseconds, _ := number.Float64()
			value = time.Duration(nanoseconds).String()
		}
		if isCheck && value == "0s" {
			continue
		} else if isCheck && field.Name == "Notes" && value == unknownDefinition {
			d.fail(path, "the notes %q are reserved", value)
		}
		d.value(value, into.FieldByIndex(field.Index), append(slices.Clip(path), field.Name))
	}

	for _, name := range slices.Sorted(maps.Keys(o)) {
		if slices.ContainsFunc(unjudgeable, func(field string) bool { return sameKey(name, field) }) {
			if o[name] != nil && o[name] != "" {
				d.fail(path, "field %q cannot be judged, so it is not accepted", name)
			}
			continue
		}
		value, _ := json.Marshal(o[name])
		d.extras = append(d.extras, extra{Path: slices.Clone(path), Name: name, Value: value})
	}
}

// joinChecks puts Check before Checks, which decides their default IDs. An empty Check is none.
func (d *decoder) joinChecks(o object, path []string) {
	one, many := d.take(o, "Check"), d.take(o, "Checks")
	checks, isList := many.([]any)
	if many != nil && !isList {
		d.fail(path, "Checks must be a list")
	}
	if members, isObject := one.(object); one != nil && (!isObject || slices.ContainsFunc(slices.Collect(maps.Values(members)), isSet)) {
		checks = append([]any{one}, checks...)
	}
	o["Checks"] = checks
}

func isSet(value any) bool {
	return value != nil && value != "" && value != false && value != json.Number("0")
}

// withExtras puts extras back into a body. Those of an object that a hook removed go with it.
func withExtras(body object, extras []extra) object {
	for _, e := range extras {
		var at any = body
		for _, step := range e.Path {
			at = child(at, step)
		}
		if o, ok := at.(object); ok {
			o[e.Name] = e.Value
		}
	}
	return body
}

func child(parent any, step string) any {
	if o, ok := parent.(object); ok {
		if o[step] == nil && slices.Contains([]string{"Connect", "MeshGateway", "Expose"}, step) {
			o[step] = object{} // the model leaves these out when it knows nothing in them
		}
		return o[step]
	}
	items, _ := parent.([]any)
	for i, item := range items {
		if o, _ := item.(object); o["CheckID"] == step || o["CheckID"] == nil && strconv.Itoa(i) == step {
			return item
		}
	}
	return nil
}
