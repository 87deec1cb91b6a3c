package consulwire

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// definitionFields are the members of a check's Definition in any version of the catalog.
var definitionFields = []string{
	"HTTP", "Method", "Header", "Body", "DisableRedirects", "TCP", "TCPUseTLS", "UDP", "GRPC", "GRPCUseTLS", "H2PING", "H2PingUseTLS",
	"TTL", "ScriptArgs", "DockerContainerID", "Shell", "AliasService", "AliasNode", "OSService",
	"TLSServerName", "TLSSkipVerify", "Interval", "Timeout", "OutputMaxSize", "DeregisterCriticalServiceAfter",
}

// CatalogCheck is a check as the catalog takes and lists it.
type CatalogCheck struct {
	// Check has the ID, the name, the notes, the status and the definition. Its type is
	// empty if the definition names nothing to run, as that of an agent's check never does.
	model.Check
	ServiceID, Output string
	ModifyIndex       uint64

	// wire is the object in a write.
	wire Object
}

// wireCheck is what is read of a check's object.
type wireCheck struct {
	Node, Partition, Namespace, PeerName    string
	CheckID, Name, Notes, ServiceID, Output string

	Status      model.Health
	ModifyIndex uint64
	Definition  json.RawMessage
}

// DecodeCatalogChecks reads the answer of health/node.
func DecodeCatalogChecks(answer []byte) ([]CatalogCheck, error) {
	var listed []wireCheck
	if err := json.Unmarshal(answer, &listed); err != nil {
		return nil, err
	}
	checks := make([]CatalogCheck, len(listed))
	for i, w := range listed {
		var err error
		if checks[i], err = w.decode(); err != nil {
			return nil, err
		}
	}
	return checks, nil
}

func checkStep(tree any, place Place) (*Step, error) {
	var w wireCheck
	o, err := respell(tree, "a check", "Definition")
	if err == nil && o["Definition"] != nil {
		_, err = respell(o["Definition"], "a check's Definition", definitionFields...)
	}
	if err == nil {
		_, err = readObject(o, "a check", &w,
			"Node", "Partition", "Namespace", "PeerName", "CheckID", "Name", "Notes", "ServiceID", "Output", "Status", "Type", "ModifyIndex")
	}
	if err != nil {
		return nil, err
	}
	check, err := w.decode()
	check.wire = o
	place = place.within(w.Node, w.Partition, w.Namespace)
	if place.Namespace != "" { // so that Consul infers no other
		check.wire["Namespace"] = place.Namespace
	}
	return &Step{Action: SetCheck, Place: place, ID: check.ID, Check: check}, cmp.Or(err, refusePeer(w.PeerName))
}

func (w wireCheck) decode() (CatalogCheck, error) {
	var c model.Check
	if w.Definition != nil {
		definition, err := ParseBody(w.Definition, AnyNesting)
		if err != nil {
			return CatalogCheck{}, err
		}
		// Hooks must not see a field that the catalog would not keep.
		definition.Members = slices.DeleteFunc(definition.Members, func(m Member) bool { return !slices.Contains(definitionFields, m.Name) })
		if c, _, err = Decode[model.Check](definition, "a check's Definition"); err != nil {
			return CatalogCheck{}, err
		}
	}
	usesTLS := c.H2PingUseTLS != nil && *c.H2PingUseTLS // unlike an agent, the catalog has no default for it
	c.H2PingUseTLS = nil
	if c.H2PING != "" {
		c.H2PingUseTLS = &usesTLS
	}
	c = model.Service{Checks: []model.Check{c}}.WithDefaults().Checks[0]
	c.ID, c.Name, c.Notes, c.Status = cmp.Or(w.CheckID, w.Name), w.Name, w.Notes, w.Status
	return CatalogCheck{Check: c, ServiceID: w.ServiceID, Output: w.Output, ModifyIndex: w.ModifyIndex}, nil
}

// SameDefinition reports whether two checks would be run alike.
func SameDefinition(a, b model.Check) bool { return jsontree.Equal(definitionOf(a), definitionOf(b)) }

func definitionOf(c model.Check) model.Check {
	c.ID, c.Name, c.Notes, c.Status = "", "", "", ""
	c.OutputMaxSize = 0 // Consul's Go client loses it between a read and a write
	for _, text := range []*string{&c.Interval, &c.Timeout, &c.TTL, &c.DeregisterCriticalServiceAfter} {
		if d, err := time.ParseDuration(*text); err == nil {
			*text = d.String()
		}
	}
	return c
}

// Edit changes the check in its write by the difference between two versions, and leaves the rest as it was sent.
func (c CatalogCheck) Edit(from, to model.Check) {
	before, after := toWire(reflect.ValueOf(from)).(Object), toWire(reflect.ValueOf(to)).(Object)
	copyEdits := func(into Object, names ...string) {
		for _, name := range names {
			switch {
			case jsontree.Equal(before[name], after[name]):
			case after[name] == nil:
				delete(into, name)
			default:
				into[name] = after[name]
			}
		}
	}
	definition, _ := c.wire["Definition"].(Object)
	if definition == nil {
		definition = Object{}
		c.wire["Definition"] = definition
	}
	c.wire["CheckID"] = to.ID // it may have been the name, which is open to edits
	copyEdits(c.wire, "Name", "Notes", "Status")
	copyEdits(definition, definitionFields...)
	if from.Type != to.Type {
		c.wire["Type"] = to.Type
	}
}

// DefinedCheck is a listed check with its definition, which the catalog has only if it was written there directly.
type DefinedCheck struct {
	ListedCheck
	Definition json.RawMessage
}

// Defined returns the check as it would be run. A definition that names nothing to run, or cannot be read, is none.
func (l DefinedCheck) Defined() (_ model.Check, isDefined bool) {
	if len(l.Definition) <= len("{}") {
		return model.Check{}, false
	}
	c, err := wireCheck{CheckID: l.CheckID, Name: l.Name, Notes: l.Notes, Definition: l.Definition}.decode()
	return c.Check, err == nil && c.Type != ""
}
