package consulwire

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// ListedService is a service as the agent and the catalog return it.
type ListedService struct {
	ID, Service, Kind, Address, SocketPath, Namespace, Partition string

	Port              int
	Tags              []string
	Meta              map[string]string
	Ports             []model.NamedPort
	TaggedAddresses   map[string]model.TaggedAddress
	EnableTagOverride bool
	Weights           model.Weights
	Locality          *model.Locality
	Connect           struct{ Native bool }
	ModifyIndex       uint64
	// The JSON names of these in the model are not the API's.
	Proxy, AI json.RawMessage
}

// Model returns the service that is listed.
func (l ListedService) Model() (model.Service, error) {
	s := model.Service{
		ID: l.ID, Name: l.Service, Kind: l.Kind, Address: l.Address, Port: l.Port, Tags: l.Tags, Meta: l.Meta,
		Ports: l.Ports, SocketPath: l.SocketPath, TaggedAddresses: l.TaggedAddresses, EnableTagOverride: l.EnableTagOverride,
		Locality: l.Locality, Namespace: l.Namespace, Partition: l.Partition,
	}
	s.Port = cmp.Or(s.Port, s.DefaultPort()) // some routes leave it out
	if l.Weights != (model.Weights{}) {
		s.Weights = new(l.Weights) // a copy, so that it does not keep all of l
	}
	if l.Connect.Native {
		s.Connect = &model.Connect{Native: true}
	}
	if l.Kind == "" {
		l.Proxy = nil // the catalog lists an empty one for every service
	}
	if err := errors.Join(decodeBlock(l.Proxy, "Proxy", &s.Proxy), decodeBlock(l.AI, "AI", &s.AI)); err != nil {
		return s, err
	}
	if s.Proxy != nil {
		s.Proxy.Upstreams = slices.DeleteFunc(s.Proxy.Upstreams, isCentral)
	}
	return s, nil
}

// decodeBlock reads a part of a listed service, if it is there.
func decodeBlock[T any](text json.RawMessage, name string, into **T) error {
	if text == nil {
		return nil
	}
	block, err := ParseBody(text, AnyNesting)
	if err == nil && block.Kind != KindNull {
		*into, _, err = Decode[*T](block, name)
	}
	return err
}

// isCentral is true of an upstream that the agent has added from config entries, in no fixed order. Only the
// catalog flags those. They are the ones that listen nowhere, which Consul allows of no upstream that is registered.
func isCentral(u model.Upstream) bool { return u.LocalBindPort == 0 && u.LocalBindSocketPath == "" }

// ListedCheck is a check as the agent and the catalog return it.
type ListedCheck struct {
	CheckID, Name, ServiceID, Namespace, Notes, Output string

	Type   model.CheckType
	Status model.Health
}

// Model returns the check that is listed.
func (l ListedCheck) Model() model.CheckState {
	return model.CheckState{ID: l.CheckID, Name: l.Name, ServiceID: l.ServiceID, Namespace: l.Namespace, Type: l.Type, Notes: l.Notes, Status: l.Status, Output: l.Output}
}

// ListService returns a service as an agent lists it, which is with its unset fields.
func ListService(s model.Service) Object {
	o := Object{"Service": "", "Tags": []string{}, "Meta": Object{}, "Address": "", "Port": s.Port, "EnableTagOverride": false, "Weights": Object{"Passing": 1, "Warning": 1}}
	maps.Copy(o, CatalogBody(s))
	return o
}

// ListCheck returns a check of s as an agent lists it.
func ListCheck(node string, s model.Service, c model.CheckState) Object {
	o := CatalogCheckBody(node, model.Service{ID: c.ServiceID, Name: s.Name}, c)
	o["ServiceTags"] = append([]string{}, s.Tags...)
	if s.Namespace != "" {
		o["Namespace"], o["Partition"] = s.Namespace, cmp.Or(s.Partition, model.DefaultScope)
	}
	return o
}
