package consulwire

import (
	"maps"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// CatalogCheckBody returns a check of a service as the catalog takes it, without a definition.
func CatalogCheckBody(node string, s model.Service, c model.CheckState) Object {
	body := Object{
		"Node": node, "CheckID": c.ID, "Name": c.Name, "Status": c.Status, "Notes": c.Notes, "Output": c.Output, "Type": c.Type,
		"ServiceID": s.ID, "ServiceName": s.Name,
	}
	return withStated(body, map[string]string{"Namespace": s.Namespace, "Partition": s.Partition})
}

// DefinitionBody returns what the catalog keeps of how a check is run.
func DefinitionBody(c model.Check) Object {
	definition := toWire(reflect.ValueOf(c)).(Object)
	maps.DeleteFunc(definition, func(name string, _ any) bool { return !slices.Contains(definitionFields, name) })
	return definition
}

// What a transaction keeps of a service and of a check's definition in every version. It drops the rest, and answers 200.
var (
	transactedService    = []string{"ID", "Service", "Tags", "Address", "Meta", "Port", "Weights", "EnableTagOverride", "Namespace", "Partition"}
	transactedDefinition = []string{"HTTP", "Header", "Method", "TLSSkipVerify", "TCP", "Interval", "Timeout", "DeregisterCriticalServiceAfter"}
)

// LostInTransaction returns the members of a [CatalogBody], or of a [DefinitionBody], that a transaction may drop.
func LostInTransaction(body Object) (names []string) {
	for name := range body {
		if !slices.Contains(transactedService, name) && !slices.Contains(transactedDefinition, name) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
