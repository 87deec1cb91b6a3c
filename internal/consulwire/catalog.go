package consulwire

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Place is a node of the catalog, as seen in one namespace. An empty part is the caller's default.
type Place struct{ Datacenter, Partition, Namespace, Node string }

// within returns p with the parts that an object states for itself.
func (p Place) within(node, partition, namespace string) Place {
	return Place{p.Datacenter, cmp.Or(partition, p.Partition), strings.ToLower(cmp.Or(namespace, p.Namespace)), cmp.Or(node, p.Node)}
}

// Action is what a [Step] does.
type Action int

// The actions. EnsureNode is SetNode for a node that does not exist, and otherwise nothing.
const (
	SetNode Action = iota
	EnsureNode
	SetService
	SetCheck
	DeleteNode
	DeleteService
	DeleteCheck
)

// Step is one change that a write makes to the catalog.
type Step struct {
	Action Action
	Place  Place
	// ID is that of the service or the check.
	ID string

	// One of these is what the step sets.
	Node    model.Node
	Service model.Service
	Check   CatalogCheck
	// IfIndex is the ModifyIndex that a check must have for the write to succeed, or zero.
	IfIndex uint64

	// holder is the object that has the service as its member "Service".
	holder Object
	extras []Extra
	// operation is the step's index in its transaction.
	operation int
	dropped   bool
}

// Deletes reports whether the step is a deletion.
func (s *Step) Deletes() bool { return s.Action >= DeleteNode }

// Replace has a SetService step write another version of its service.
func (s *Step) Replace(service model.Service) {
	s.holder["Service"] = CatalogBody(service, s.extras...)
}

// Drop leaves a SetCheck step out of its write.
func (s *Step) Drop() { s.dropped = true }

// CatalogWrite is the body of catalog/register or of txn, which Consul applies as a whole or not
// at all. Every key that was read is encoded in its usual spelling, so Consul reads what we read.
type CatalogWrite struct {
	// Steps are in the order in which Consul takes them.
	Steps []*Step

	// One of these is the body.
	registration Object
	operations   []any
	// added are checks that the client did not send.
	added []Object
}

// DecodeCatalogRegistration reads the body of catalog/register. defaults are those of the URL
// and the headers. Consul takes the datacenter from the body alone.
func DecodeCatalogRegistration(body *Node, defaults Place) (*CatalogWrite, error) {
	var head struct {
		Node, Address, Datacenter, Partition, Namespace string
		NodeMeta, TaggedAddresses                       map[string]string
		SkipNodeUpdate                                  bool
	}
	o, err := readObject(body.Tree(), "the body", &head,
		"Node", "Address", "Datacenter", "Partition", "Namespace", "NodeMeta", "TaggedAddresses", "SkipNodeUpdate", "Service", "Check", "Checks")
	if err != nil {
		return nil, err
	}
	defaults.Datacenter = head.Datacenter
	place := defaults.within(head.Node, head.Partition, head.Namespace)
	node := &Step{Action: SetNode, Place: place}
	node.Node = model.Node{Name: head.Node, Address: head.Address, Meta: head.NodeMeta, TaggedAddresses: head.TaggedAddresses}
	if head.SkipNodeUpdate {
		node.Action = EnsureNode
	}
	w := &CatalogWrite{registration: o, Steps: []*Step{node}}

	if o["Service"] != nil {
		step, err := serviceStep(o, place)
		if err != nil {
			return nil, err
		}
		w.Steps, place = append(w.Steps, step), step.Place
		node.Place = place // the parts of one registration share a namespace
	}
	checks, isList := o["Checks"].([]any)
	if o["Checks"] != nil && !isList {
		return nil, errors.New("Checks must be a list")
	}
	if o["Check"] != nil {
		checks = append(checks, o["Check"])
	}
	for _, tree := range checks {
		step, err := checkStep(tree, place)
		if err != nil {
			return nil, err
		}
		w.Steps = append(w.Steps, step)
	}
	return w, nil
}

// DecodeCatalogDeregistration reads the body of catalog/deregister.
func DecodeCatalogDeregistration(body []byte, defaults Place) (*Step, error) {
	var d struct{ Node, Datacenter, Partition, Namespace, ServiceID, CheckID string }
	err := json.Unmarshal(body, &d)
	defaults.Datacenter = d.Datacenter
	step := &Step{Action: DeleteNode, Place: defaults.within(d.Node, d.Partition, d.Namespace), ID: cmp.Or(d.ServiceID, d.CheckID)}
	if d.ServiceID != "" {
		step.Action = DeleteService
	} else if d.CheckID != "" {
		step.Action = DeleteCheck
	}
	return step, err
}

func serviceStep(holder Object, place Place) (*Step, error) {
	o, err := respell(holder["Service"], "Service", "Service", "Name", "Check", "Checks")
	if err != nil || o["Name"] != nil || o["Check"] != nil || o["Checks"] != nil {
		return nil, cmp.Or(err, errors.New(`in the catalog a service's name is "Service", and its checks stand beside it`))
	}
	named := maps.Clone(o)
	rename(named, "Service", "Name")
	body, err := ParseBody(jsontree.Raw(named), AnyNesting)
	if err != nil {
		return nil, err
	}
	s, extras, err := DecodeService(body)
	if err != nil {
		return nil, err
	}
	// A client that has read the service from the catalog sends these back empty.
	if s.Kind == "" && s.Proxy != nil && jsontree.Equal(*s.Proxy, model.Proxy{}) {
		s.Proxy = nil
	}
	if s.Weights != nil && *s.Weights == (model.Weights{}) {
		s.Weights = nil
	}
	s.Token = "" // it grants nothing in a body
	step := &Step{Action: SetService, Place: place.within("", s.Partition, s.Namespace), ID: cmp.Or(s.ID, s.Name), Service: s, holder: holder, extras: extras}
	if step.Place.Namespace != "" { // hooks see it, and Consul infers no other
		step.Service = s.WithScope(step.Place.Namespace, step.Place.Partition)
	}
	step.Replace(step.Service)
	return step, nil
}

// AddCheck adds a check of a service to the write.
func (w *CatalogWrite) AddCheck(place Place, service model.Service, c model.Check) {
	added := CatalogCheck{wire: Object{"Node": place.Node, "CheckID": c.ID, "Name": c.ID, "ServiceID": service.ID, "ServiceName": service.Name}}
	withStated(added.wire, map[string]string{"Namespace": place.Namespace, "Partition": place.Partition})
	added.Edit(model.Check{}, c)
	w.added = append(w.added, added.wire)
}

// Encode returns the body with all edits.
func (w *CatalogWrite) Encode() ([]byte, error) {
	if w.registration == nil {
		return json.Marshal(w.editedOperations())
	}
	var checks []Object
	for _, step := range w.Steps {
		if step.Action == SetCheck && !step.dropped {
			checks = append(checks, step.Check.wire)
		}
	}
	body := maps.Clone(w.registration)
	delete(body, "Check")
	body["Checks"] = append(checks, w.added...)
	return json.Marshal(body)
}

// readObject is respell, and then fills a struct from the members.
func readObject[T any](tree any, what string, into *T, names ...string) (Object, error) {
	o, err := respell(tree, what, names...)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(jsontree.Raw(o), into)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s in %s has the wrong type", wrong.Field, what)
	}
	return o, err
}

// respell gives some members of an object their usual names, and drops them if they
// are null. It changes the object in place. Messages call it what.
func respell(tree any, what string, names ...string) (Object, error) {
	o, ok := tree.(Object)
	if !ok {
		return nil, fmt.Errorf("%s must be an object", what)
	}
	spellings := map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(o)) {
		spellings[Fold(key)] = append(spellings[Fold(key)], key)
	}
	for _, name := range names {
		keys := spellings[Fold(name)]
		if len(keys) > 1 {
			return nil, fmt.Errorf("%q and %q are the same key", keys[0], keys[1])
		}
		if len(keys) == 1 {
			rename(o, keys[0], name)
		}
		if o[name] == nil {
			delete(o, name)
		}
	}
	return o, nil
}
