package hooks

import (
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
)

// schemaFile is what policies are type-checked against.
const schemaFile = "../policy/input.schema.json"

var update = flag.Bool("update", false, "write "+schemaFile+" and "+sdkFile+" from the model")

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
		if typ == reflect.TypeFor[json.RawMessage]() {
			break
		}
		return schema{"type": "array", "items": schemaOf(typ.Elem(), definitions)}
	case reflect.Map:
		return schema{"type": "object", "additionalProperties": schemaOf(typ.Elem(), definitions)}
	case reflect.Struct:
		if typ != reflect.TypeFor[model.Service]() {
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
		if options == "" && typ != reflect.TypeFor[model.ProbeResult]() { // which may have only an error
			required = append(required, name)
		}
	}
	return schema{"type": "object", "properties": properties, "required": required}
}

func TestSchemaEqualsTheModel(t *testing.T) {
	definitions := schema{}
	root := schemaOf(reflect.TypeFor[Document](), definitions)
	// Input.JSON appends the parameters to the document.
	root["properties"].(schema)["params"] = schemaOf(reflect.TypeFor[map[string]any](), definitions)
	root["required"] = append(root["required"].([]string), "params")
	root["$schema"], root["title"], root["definitions"] = "http://json-schema.org/draft-07/schema#", "registrar hook input", definitions
	want, err := json.MarshalIndent(root, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile(schemaFile, append(want, '\n'), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	got, err := os.ReadFile(schemaFile)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want)+"\n", string(got)); diff != "" {
		t.Errorf("%s differs from the model; run `go test ./hooks -update`:\n%s", schemaFile, diff)
	}
}
