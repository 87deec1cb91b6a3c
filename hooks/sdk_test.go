package hooks

import (
	"encoding/json"
	"fmt"
	"go/format"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// sdkFile has the Go SDK's input types and their decoder, which are generated from the model.
const sdkFile = "../wasm/guest/input.go"

// sdkNames are the types that the SDK names otherwise than the model. Values stands for a part that it leaves untyped.
var sdkNames = map[reflect.Type]string{
	reflect.TypeFor[Document]():                "Input",
	reflect.TypeOf(Document{}.Consul):          "Consul",
	reflect.TypeFor[model.RequestSource]():     "Source",
	reflect.TypeFor[model.CallerCertificate](): "Certificate",
	reflect.TypeFor[model.CallerToken]():       "Token",
	reflect.TypeFor[map[string]any]():          "Values",
	reflect.TypeOf(model.Service{}.Proxy):      "Values",
	reflect.TypeOf(model.Service{}.Connect):    "Values",
	reflect.TypeOf(model.Service{}.Locality):   "Values",
	reflect.TypeOf(model.Service{}.AI):         "Values",
}

// sdkWriter gathers the declaration and the decoder of each struct, in the order in which they are met.
type sdkWriter struct {
	structs         []reflect.Type
	isKnown         map[reflect.Type]bool
	types, decoders strings.Builder
}

func sdkName(typ reflect.Type) string {
	if name, isRenamed := sdkNames[typ]; isRenamed {
		return name
	}
	return typ.Name()
}

func decoderName(typ reflect.Type) string {
	name := sdkName(typ)
	return strings.ToLower(name[:1]) + name[1:]
}

// translate returns a type as the SDK spells it, and the expression that reads one from the scanner s.
func (w *sdkWriter) translate(typ reflect.Type) (name, read string) {
	container := func(prefix, function string) (string, string) {
		name, read := w.translate(typ.Elem())
		if method, isMethod := strings.CutPrefix(read, "s."); isMethod {
			return prefix + name, fmt.Sprintf("%s(s, (*scanner).%s)", function, strings.TrimSuffix(method, "()"))
		}
		return prefix + name, fmt.Sprintf("%s(s, func(s *scanner) %s { return %s })", function, name, read)
	}
	switch kind := typ.Kind(); {
	case sdkNames[typ] == "Values":
		return "Values", "s.values()"
	case typ == reflect.TypeFor[json.RawMessage]():
		return "any", "s.value()"
	case typ == reflect.TypeFor[[]string]():
		return "[]string", "s.texts()"
	case kind == reflect.String:
		return "string", "s.text()"
	case kind == reflect.Int:
		return "int", "s.integer()"
	case kind == reflect.Bool:
		return "bool", "s.boolean()"
	case kind == reflect.Pointer:
		return container("*", "optional")
	case kind == reflect.Slice:
		return container("[]", "listOf")
	case kind == reflect.Map:
		return container("map[string]", "mapOf")
	case kind != reflect.Struct:
		panic("the SDK cannot read a " + typ.String())
	}
	if !w.isKnown[typ] {
		w.isKnown[typ], w.structs = true, append(w.structs, typ)
	}
	return sdkName(typ), "s." + decoderName(typ) + "()"
}

func (w *sdkWriter) comment(key string) {
	for line := range strings.Lines(sdkComments[key]) {
		fmt.Fprintln(&w.types, "//", strings.TrimSpace(line))
	}
}

func (w *sdkWriter) writeStruct(typ reflect.Type) {
	name := sdkName(typ)
	w.comment(name)
	fmt.Fprintf(&w.types, "type %s struct {\n", name)
	fmt.Fprintf(&w.decoders, "func (s *scanner) %s() (v %s) {\ns.object([]field{\n", decoderName(typ), name)
	fields := reflect.VisibleFields(typ)
	if typ == reflect.TypeFor[Document]() { // Input.JSON appends the parameters
		fields = append(fields, reflect.StructField{Name: "Params", Type: reflect.TypeFor[map[string]any](), Tag: `json:"params"`})
	}
	for _, field := range fields {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "-" {
			continue
		}
		tag := key
		if name == "Node" && key == "tagged_addresses" { // it was released so
			tag += ",omitempty"
		}
		fieldType, read := w.translate(field.Type)
		w.comment(name + "." + field.Name)
		fmt.Fprintf(&w.types, "%s %s `json:%q`\n", field.Name, fieldType, tag)
		fmt.Fprintf(&w.decoders, "{%q, func() { v.%s = %s }},\n", key, field.Name, read)
	}
	w.types.WriteString("}\n\n")
	w.decoders.WriteString("})\nreturn v\n}\n\n")
}

func TestSDKEqualsTheModel(t *testing.T) {
	w := &sdkWriter{isKnown: map[reflect.Type]bool{}}
	w.translate(reflect.TypeFor[Document]())
	for i := 0; i < len(w.structs); i++ {
		w.writeStruct(w.structs[i])
	}
	const header = "// Code generated from registrar's model by `go test ./hooks -update`. DO NOT EDIT.\n\npackage guest\n\n"
	want, err := format.Source([]byte(header + w.types.String() + w.decoders.String()))
	testenv.Must(t, err)
	if *update {
		testenv.Must(t, os.WriteFile(sdkFile, want, 0o644))
	}
	if diff := cmp.Diff(string(want), string(testenv.ReadFile(t, sdkFile))); diff != "" {
		t.Errorf("%s differs from the model; run `go test ./hooks -update`:\n%s", sdkFile, diff)
	}
}
