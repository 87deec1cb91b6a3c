package hooks

import (
	"encoding/json"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
)

// Input is what a hook is asked about. It holds no token, and no precedent. Hooks must
// not change it, keep it past the call, or use it from two goroutines at once.
type Input struct {
	model.Request
	// Print, unless nil, receives a hook's debugging output.
	Print func(line string)

	// earlier is what was derived from an input that this one was made from.
	derived, earlier map[reflect.Type]any
}

// NewInput returns the input that hooks get for a request.
func NewInput(req model.Request) *Input {
	req.Service, req.Registered = req.Service.WithDefaults().WithoutTokens(), nil
	req.PreviousAtSidecar, req.Precedents, req.Earlier = nil, nil, nil
	if req.Previous != nil {
		req.Previous = new(req.Previous.WithDefaults().WithoutTokens())
	}
	if req.Live != nil {
		req.Live = new(req.Live.WithDefaults().WithoutTokens())
	}
	if req.Source.Attributes == nil {
		req.Source.Attributes = map[string]any{}
	}
	if req.Environment.Node.Meta == nil {
		req.Environment.Node.Meta = map[string]string{}
	}
	return &Input{Request: req}
}

// successor returns a copy of in for the caller to change.
func (in *Input) successor() *Input {
	if in.derived == nil {
		return &Input{Request: in.Request, earlier: in.earlier}
	}
	return &Input{Request: in.Request, earlier: in.derived}
}

// with returns the input for another version of the service.
func (in *Input) with(service model.Service) *Input {
	next := in.successor()
	next.Service = service
	return next
}

func (in *Input) withPrevious(previous *model.Service) *Input {
	next := in.successor()
	next.Previous = previous
	return next
}

func (in *Input) withoutProbes() *Input {
	next := in.successor()
	next.Probes = nil
	return next
}

func (in *Input) without(checkIDs map[string]bool) *Input {
	service := in.Service
	service.Checks = slices.DeleteFunc(slices.Clone(service.Checks), func(c model.Check) bool { return checkIDs[c.ID] })
	return in.with(service)
}

// Derive returns a form of in that build computes once and the hooks of one
// admission share. T is the key, so it should be a type of the caller's own.
func Derive[T any](in *Input, build func(*Input) (T, error)) (T, error) {
	if known, ok := in.derived[reflect.TypeFor[T]()].(T); ok {
		return known, nil
	}
	value, err := build(in)
	if err == nil {
		if in.derived == nil {
			in.derived = map[reflect.Type]any{}
		}
		in.derived[reflect.TypeFor[T]()] = value
	}
	return value, err
}

// DerivedEarlier returns what [Derive] has built for an input that came before in, such as the one before an edit.
// It is for a build that can keep the parts that have not changed. Without one it returns the zero value.
func DerivedEarlier[T any](in *Input) T {
	earlier, _ := in.earlier[reflect.TypeFor[T]()].(T)
	return earlier
}

// Document is what policies and plugins see, without their parameters. Its JSON form is the contract.
type Document struct {
	Service model.Service       `json:"service"`
	Source  model.RequestSource `json:"source"`
	Node    model.Node          `json:"node"`
	Consul  struct {
		Version string `json:"version,omitempty"`
	} `json:"consul"`
	Caller   *model.Caller  `json:"caller,omitempty"`
	Previous *model.Service `json:"previous,omitempty"`
	Live     *model.Service `json:"live,omitempty"`

	Probes model.ProbeResults `json:"probes,omitempty"`
}

// Document returns the fields of [Input.JSON]. They share their maps, slices and pointers with in.
func (in *Input) Document() Document {
	doc := Document{Service: in.Service, Source: in.Source, Node: in.Environment.Node, Caller: in.Caller, Previous: in.Previous, Live: in.Live}
	doc.Consul.Version, doc.Probes = in.Environment.ConsulVersion, in.Probes
	return doc
}

// encodedDocument is a JSON object without its closing brace.
type encodedDocument []byte

// JSON returns the document that policies and plugins see. params is a JSON
// object, or empty for none.
func (in *Input) JSON(params json.RawMessage) ([]byte, error) {
	open, err := Derive(in, func(in *Input) (encodedDocument, error) {
		data, err := json.Marshal(in.Document())
		if err != nil {
			return nil, err
		}
		return data[:len(data)-1], nil
	})
	if err != nil {
		return nil, err
	}
	if len(params) == 0 {
		params = json.RawMessage("{}")
	}
	const label = `,"params":`
	data := append(make([]byte, 0, len(open)+len(label)+len(params)+1), open...)
	return append(append(append(data, label...), params...), '}'), nil
}
