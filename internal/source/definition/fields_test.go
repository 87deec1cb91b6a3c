package definition

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// fill gives every field its own value, but for those to skip.
func fill(v reflect.Value, next *int, skip map[string]bool) {
	*next++
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), next, skip)
	case reflect.Struct:
		for field, value := range v.Fields() {
			if !skip[field.Name] {
				fill(value, next, skip)
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), next, skip)
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem()
		fill(element, next, skip)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("Some_Key"), element)
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String, reflect.Interface:
		v.Set(reflect.ValueOf(fmt.Sprint("v", *next)).Convert(v.Type()))
	default:
		v.Set(reflect.ValueOf(*next).Convert(v.Type()))
	}
}

func asHCL(value any) string {
	var parts []string
	switch value := value.(type) {
	case map[string]any:
		for name, member := range value {
			parts = append(parts, name+" = "+asHCL(member))
		}
		return "{\n" + strings.Join(parts, "\n") + "\n}"
	case []any:
		for _, item := range value {
			parts = append(parts, asHCL(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return fmt.Sprintf("%#v", value)
}

func TestEveryFieldOfTheModel(t *testing.T) {
	var want, sidecar model.Service
	next := 0
	fill(reflect.ValueOf(&want).Elem(), &next, map[string]bool{"SidecarService": true})
	fill(reflect.ValueOf(&sidecar).Elem(), &next, map[string]bool{"Connect": true})
	want = want.WithSidecar(&sidecar)
	sidecar.Token, sidecar.Namespace, sidecar.Partition = want.Token, want.Namespace, want.Partition

	var tree map[string]any
	data, err := json.Marshal(want)
	testenv.Must(t, err)
	testenv.Must(t, json.Unmarshal(data, &tree))
	tree["token"] = string(want.Token)
	data, err = json.Marshal(map[string]any{"service": tree})
	testenv.Must(t, err)

	for _, content := range []string{string(data), "service " + asHCL(tree)} {
		if diff := cmp.Diff(model.Snapshot{Entries: []model.Entry{{Service: want, Origin: "f", Line: 1}}}, read("f", content)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestEveryFieldOfConsulsClient(t *testing.T) {
	var body api.AgentServiceRegistration
	// The agent sets the last two itself.
	fill(reflect.ValueOf(&body).Elem(), new(0), map[string]bool{"SidecarService": true, "ParsedFromCheck": true, "CentrallyConfigured": true})
	data, err := json.Marshal(body)
	testenv.Must(t, err)
	want := fmt.Sprintf("%s[%s=%s %s=%s]", body.ID, body.Check.CheckID, body.Check.Name, body.Checks[0].CheckID, body.Checks[0].Name)
	if got := outline(read("f", string(data))); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
