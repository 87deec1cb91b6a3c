package policy

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core"
)

var update = flag.Bool("update", false, "write input.schema.json from the model")

type schema = map[string]any

// schemaOf puts the named structs that recur into definitions.
func schemaOf(typ reflect.Type, definitions schema) schema {
	switch typ.Kind() {
	case reflect.Pointer:
		return schemaOf(typ.Elem(), definitions)
	case reflect.String:
		return schema{"type": "string"}
	case reflect.Bool:
		return schema{"type": "boolean"}
	case reflect.Int:
		return schema{"type": "integer"}
	case reflect.Float64:
		return schema{"type": "number"}
	case reflect.Slice:
		return schema{"type": "array", "items": schemaOf(typ.Elem(), definitions)}
	case reflect.Map:
		return schema{"type": "object", "additionalProperties": schemaOf(typ.Elem(), definitions)}
	case reflect.Struct:
		if typ != reflect.TypeFor[core.Service]() {
			return objectSchema(typ, definitions)
		}
		if _, started := definitions["service"]; !started {
			definitions["service"] = nil
			definitions["service"] = objectSchema(typ, definitions)
		}
		return schema{"$ref": "#/definitions/service"}
	}
	return schema{}
}

func objectSchema(typ reflect.Type, definitions schema) schema {
	properties, required := schema{}, []string{}
	for field := range typ.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		properties[name] = schemaOf(field.Type, definitions)
		if options == "" {
			required = append(required, name)
		}
	}
	return schema{"type": "object", "properties": properties, "required": required}
}

func TestSchemaEqualsTheModel(t *testing.T) {
	type input struct {
		Service core.Service       `json:"service"`
		Source  core.RequestSource `json:"source"`
		Node    core.Node          `json:"node"`
		Consul  struct {
			Version string `json:"version,omitempty"`
		} `json:"consul"`
		Params map[string]any `json:"params"`
	}
	definitions := schema{}
	root := schemaOf(reflect.TypeFor[input](), definitions)
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", "registrar hook input", definitions
	want, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile("input.schema.json", append(want, '\n'), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	if diff := cmp.Diff(string(want)+"\n", string(inputSchema)); diff != "" {
		t.Errorf("input.schema.json differs from the model; run `go test ./policy -update`:\n%s", diff)
	}
}
