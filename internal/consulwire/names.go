// Package consulwire is Consul's wire format: the names of fields, how definitions and
// the bodies of calls are read into the model, and how the model is written and listed.
package consulwire

import (
	"reflect"
	"strings"
	"sync"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/suggest"
)

// The model's Go field names are those of Consul's API. This file has the exceptions.

// TopLevelCheck is a check that stands outside its service in a file.
type TopLevelCheck struct {
	model.Check
	ServiceID string `json:"service_id"`
	// Namespace tells services with that ID apart. The partition is always the agent's.
	Namespace string       `json:"namespace"`
	Partition string       `json:"partition"`
	Token     model.Secret `json:"-"`
}

// CheckRegistration is the body of check/register.
type CheckRegistration struct {
	model.Check
	ServiceID, Namespace, Partition string
	Token                           model.Secret
}

// Fold makes snake_case and CamelCase one spelling. It is wider than Consul's matching,
// which takes even a long s for an s, so no spelling of a field passes as unknown.
func Fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.ReplaceAll(name, "_", "")), "ſ", "s")
}

// aliases are the other names that Consul knows for a field, folded.
var aliases = map[reflect.Type]map[string]string{
	reflect.TypeFor[model.Service]():     {"check": "checks"},
	reflect.TypeFor[model.Check]():       checkAliases,
	reflect.TypeFor[TopLevelCheck]():     checkAliases,
	reflect.TypeFor[CheckRegistration](): checkAliases,
}

var (
	checkAliases   = map[string]string{"checkid": "id", "scriptargs": "args"}
	durationFields = []string{"interval", "timeout", "ttl", "deregistercriticalserviceafter"}
	// unjudgeable are fields that some agents take, that run a command or redirect a probe, and that hooks cannot see.
	unjudgeable = []string{"script", "proxyhttp", "proxygrpc", "proxydestination", "proxy"}
)

// knownFields caches the result of fieldsOf for each type.
var knownFields sync.Map

// fieldsOf returns the fields of a struct by folded name.
func fieldsOf(typ reflect.Type) map[string]*reflect.StructField {
	if known, ok := knownFields.Load(typ); ok {
		return known.(map[string]*reflect.StructField)
	}
	fields := map[string]*reflect.StructField{}
	for _, field := range reflect.VisibleFields(typ) {
		if !field.Anonymous {
			fields[Fold(field.Name)] = &field
		}
	}
	knownFields.Store(typ, fields)
	return fields
}

func hint(name string, typ reflect.Type) string {
	if Fold(name) == "script" {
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
