package consul

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"

	"github.com/policy-registrar/registrar/core"
)

const markPrefix = "registrar-"

// toWire gives a value of the model the names of Consul's API, which are those of
// its Go fields. Unset fields are left out: an agent refuses a field that it does
// not know even when it is empty.
func toWire(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		return toWire(v.Elem())
	case reflect.Struct:
		object := map[string]any{}
		for field, value := range v.Fields() {
			empty := value.IsZero() || (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
			if !empty && field.Type != reflect.TypeFor[core.Secret]() {
				object[field.Name] = toWire(value)
			}
		}
		switch model := v.Interface().(type) {
		case core.Check:
			delete(object, "Type")
			rename(object, "ID", "CheckID")
			rename(object, "Args", "ScriptArgs")
		case core.Connect:
			if sidecar := model.SidecarService; sidecar != nil {
				wire := object["SidecarService"].(map[string]any)
				delete(wire, "ID") // the agent derives it, and refuses one that is given
				if sidecar.Token != "" {
					wire["Token"] = string(sidecar.Token)
				}
			}
		}
		return object
	case reflect.Slice:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = toWire(v.Index(i))
		}
		return list
	case reflect.Map:
		if v.Type().Elem().Kind() == reflect.Struct {
			object := map[string]any{}
			for name, value := range v.Seq2() {
				object[name.String()] = toWire(value)
			}
			return object
		}
	}
	return v.Interface()
}

func rename(object map[string]any, from, to string) {
	if value, ok := object[from]; ok {
		delete(object, from)
		object[to] = value
	}
}

// Body returns a service as the body of a registration, for code that makes that call itself.
func Body(s core.Service) map[string]any { return wireObject(s) }

func wireObject[T core.Service | core.Check](v T) map[string]any {
	return toWire(reflect.ValueOf(v)).(map[string]any)
}

// listedService is a service as the agent and the catalog return it.
type listedService struct {
	ID, Service, Kind, Address, SocketPath, Namespace, Partition string

	Port              int
	Tags              []string
	Meta              map[string]string
	Ports             []core.NamedPort
	TaggedAddresses   map[string]core.TaggedAddress
	EnableTagOverride bool
	Weights           core.Weights
	Locality          *core.Locality
	Connect           struct{ Native bool }
	// The JSON names of these in the model are not the API's.
	Proxy, AI map[string]any
}

func (l listedService) model() (core.Service, error) {
	s := core.Service{
		ID: l.ID, Name: l.Service, Kind: l.Kind, Address: l.Address, Port: l.Port, Tags: l.Tags, Meta: l.Meta,
		Ports: l.Ports, SocketPath: l.SocketPath, TaggedAddresses: l.TaggedAddresses, EnableTagOverride: l.EnableTagOverride,
		Locality: l.Locality, Namespace: l.Namespace, Partition: l.Partition,
	}
	if l.Weights != (core.Weights{}) {
		s.Weights = &l.Weights
	}
	if l.Connect.Native {
		s.Connect = &core.Connect{Native: true}
	}
	if l.Proxy != nil && l.Kind != "" {
		if err := mapstructure.Decode(l.Proxy, &s.Proxy); err != nil {
			return s, err
		}
	}
	if l.AI != nil {
		if err := mapstructure.Decode(l.AI, &s.AI); err != nil {
			return s, err
		}
	}
	return s, nil
}

type listedCheck struct {
	CheckID, Name, ServiceID, Notes, Output string

	Type   core.CheckType
	Status core.Health
}

func (l listedCheck) model() core.CheckState {
	return core.CheckState{ID: l.CheckID, Name: l.Name, ServiceID: l.ServiceID, Type: l.Type, Notes: l.Notes, Status: l.Status, Output: l.Output}
}

// marksToTags moves registrar's marks from the meta, which old agents drop, to the tags.
func marksToTags(s core.Service) core.Service {
	s.Tags, s.Meta = slices.Clone(s.Tags), maps.Clone(s.Meta)
	for _, name := range slices.Sorted(maps.Keys(s.Meta)) {
		if strings.HasPrefix(name, markPrefix) {
			s.Tags = append(s.Tags, name+"="+s.Meta[name])
			delete(s.Meta, name)
		}
	}
	return s
}

func marksFromTags(s core.Service) core.Service {
	meta := map[string]string{}
	maps.Copy(meta, s.Meta)
	s.Meta = meta
	s.Tags = slices.DeleteFunc(s.Tags, func(tag string) bool {
		name, value, isPair := strings.Cut(tag, "=")
		isMark := isPair && strings.HasPrefix(name, markPrefix)
		if isMark {
			meta[name] = value
		}
		return isMark
	})
	return s
}
