package cases

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
)

// situation is what surrounds the service of a case. Each pointer may be nil.
type situation struct {
	source               model.RequestSource
	caller               *model.Caller
	registered, previous *model.Service
	others               []model.Service
	answers              map[string]answer
}

func (c *Case) readSituation(path string) (s situation, err error) {
	if err := errors.Join(decodeStrictly(c.Source, &s.source), decodeStrictly(c.Caller, &s.caller)); err != nil {
		return s, err
	}
	if s.registered, err = serviceIn(c.Registered, "its registered version", path); err != nil {
		return s, err
	}
	if s.previous, err = serviceIn(c.Previous, "its previous version", path); err != nil {
		return s, err
	}
	if s.others, err = servicesIn(c.Others, path); err != nil {
		return s, err
	}
	if s.answers, err = answersIn(c.Probes); err != nil {
		return s, err
	}

	isAtGateway := s.caller != nil || s.previous != nil
	switch s.source.Kind {
	case "":
		s.source.Kind = "file"
		if isAtGateway {
			s.source.Kind = model.GatewaySource
		}
	case model.GatewaySource:
	case "file", "docker", "workload", "catalog":
		if isAtGateway {
			return s, fmt.Errorf("hooks get a caller and a previous version only at the gateway, not from a source of the kind %q", s.source.Kind)
		}
	default:
		return s, fmt.Errorf("source.kind %q is not one of file, docker, workload, gateway, catalog", s.source.Kind)
	}
	s.source.Name = cmp.Or(s.source.Name, map[string]string{"file": "files"}[s.source.Kind], s.source.Kind)
	if s.caller != nil {
		fillIn(s.caller)
	}
	return s, nil
}

// fillIn gives a caller the members that the gateway never leaves out.
func fillIn(caller *model.Caller) {
	caller.Listener = cmp.Or(caller.Listener, "default")
	if t := caller.Token; t != nil {
		t.Complete()
	}
	if c := caller.Certificate; c != nil {
		c.DNSNames, c.URIs = append([]string{}, c.DNSNames...), append([]string{}, c.URIs...)
	}
}

// decodeStrictly leaves the target as it is without the attribute.
func decodeStrictly[T any](a *hcl.Attribute, target *T) error {
	object, diagnostics := config.Object(a)
	if err := config.Errors(diagnostics); err != nil || a == nil {
		return err
	}
	data, _ := json.Marshal(object) // it has come from JSON
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s.%s must be %s", a.Name, wrong.Field, cmp.Or(kindsInWords[wrong.Type.Kind()], "an object"))
	} else if err != nil {
		return fmt.Errorf("%s: %w", a.Name, err)
	}
	return nil
}

var kindsInWords = map[reflect.Kind]string{reflect.String: "text", reflect.Int: "a whole number", reflect.Slice: "a list"}

func serviceIn(a *hcl.Attribute, what, path string) (*model.Service, error) {
	object, diagnostics := config.Object(a)
	if err := config.Errors(diagnostics); err != nil || a == nil {
		return nil, err
	}
	content, _ := json.Marshal(map[string]any{"service": object})
	entry, err := parseOne(what, path, content)
	return new(entry.Service.WithDefaults()), err
}

func servicesIn(a *hcl.Attribute, path string) (services []model.Service, _ error) {
	if a == nil {
		return nil, nil
	}
	items, diagnostics := hcl.ExprList(a.Expr)
	if diagnostics.HasErrors() {
		return nil, fmt.Errorf("%s must be a list of services", a.Name)
	}
	for i, item := range items {
		what := fmt.Sprintf("%s[%d]", a.Name, i)
		service, err := serviceIn(&hcl.Attribute{Name: what, Expr: item, Range: item.Range()}, what, path)
		if err != nil {
			return nil, err
		}
		services = append(services, *service)
	}
	return services, nil
}
