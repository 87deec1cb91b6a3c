package consulwire

import (
	"reflect"

	"github.com/policy-registrar/registrar/core/model"
)

// Object is a JSON object whose members are not all known.
type Object = map[string]any

// ServiceBody returns the body of service/register.
func ServiceBody(s model.Service, extras ...Extra) Object {
	return withExtras(toWire(reflect.ValueOf(s)).(Object), extras)
}

// CatalogBody returns a service as the catalog takes it, and as it is listed.
func CatalogBody(s model.Service, extras ...Extra) Object {
	body := ServiceBody(s, extras...)
	rename(body, "Name", "Service")
	return body
}

// CheckBody returns the body of check/register. The extras are those of the whole service.
func CheckBody(service model.Ref, c model.Check, extras ...Extra) Object {
	body := ServiceBody(model.Service{Checks: []model.Check{c}}, extras...)["Checks"].([]any)[0].(Object)
	rename(body, "CheckID", "ID")
	return withStated(body, map[string]string{
		"ServiceID": service.ID, "Namespace": service.Namespace, "Partition": service.Partition,
	})
}

// withStated adds to an object those of some members that are not empty.
func withStated(o Object, members map[string]string) Object {
	for name, value := range members {
		if value != "" {
			o[name] = value
		}
	}
	return o
}

// toWire gives a value of the model the names of Consul's API, which are those of
// its Go fields. Unset fields are left out: an agent refuses a field that it does
// not know even when it is empty.
func toWire(v reflect.Value) any {
	switch v.Kind() {
	case reflect.Pointer:
		return toWire(v.Elem())
	case reflect.Struct:
		object := Object{}
		for field, value := range v.Fields() {
			empty := value.IsZero() || (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
			if !empty && field.Type != reflect.TypeFor[model.Secret]() {
				object[field.Name] = toWire(value)
			}
		}
		switch typed := v.Interface().(type) {
		case model.Service:
			if len(typed.Ports) > 0 && typed.Port == typed.DefaultPort() {
				delete(object, "Port") // the agent derives it, and refuses both together
			}
		case model.Check:
			delete(object, "Type")
			rename(object, "ID", "CheckID")
			rename(object, "Args", "ScriptArgs")
		case model.Connect:
			if sidecar := typed.SidecarService; sidecar != nil {
				wire := object["SidecarService"].(Object)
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
			object := Object{}
			for name, value := range v.Seq2() {
				object[name.String()] = toWire(value)
			}
			return object
		}
	}
	return v.Interface()
}

func rename(object Object, from, to string) {
	if value, ok := object[from]; ok {
		delete(object, from)
		object[to] = value
	}
}
