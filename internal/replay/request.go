package replay

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Request is the stored form of a [model.Request]. Its fields are named as in the hook input, where that has them.
type Request struct {
	Service model.Service       `json:"service"`
	Source  model.RequestSource `json:"source"`
	Node    model.Node          `json:"node"`
	Consul  Consul              `json:"consul"`

	Caller            *model.Caller  `json:"caller,omitempty"`
	Previous          *model.Service `json:"previous,omitempty"`
	PreviousAtSidecar *model.Service `json:"previous_at_sidecar,omitempty"`
	// Probes has an entry for each that covered the service.
	Probes map[string]Probe `json:"probes,omitempty"`
	// Redacted names the fields above in which hooks saw something that is hidden here.
	Redacted []string `json:"redacted,omitempty"`
}

// Consul is the rest of a [model.Environment].
type Consul struct {
	Version   string `json:"version,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Partition string `json:"partition,omitempty"`
	Agentless bool   `json:"agentless,omitempty"`
	ESM       bool   `json:"esm,omitempty"`
	Refusal   string `json:"refusal,omitempty"`
}

// Probe is a result without its output. It has neither a Code nor an Error if the probe had not answered yet.
type Probe struct {
	Code  *int   `json:"code,omitempty"`
	Error string `json:"error,omitempty"`
}

// Store returns a request without its secrets, and with the results of probes that its decision rests on.
func Store(req model.Request, d model.Decision) Request {
	env := req.Environment
	r := Request{Consul: Consul{env.ConsulVersion, env.Namespace, env.Partition, env.Agentless, env.ESM, redact.Text(env.Refusal)}}
	r.Service = hide(&r, "service", req.Service, model.Service.Redacted)
	if req.Source.Attributes == nil { // as hooks see them
		req.Source.Attributes = map[string]any{}
	}
	r.Source = hide(&r, "source", req.Source, func(source model.RequestSource) model.RequestSource {
		return redactedSource(source, req.Service, d.LabelNames)
	})
	r.Node = hide(&r, "node", env.Node, redactedNode)
	r.Caller = hide(&r, "caller", req.Caller, redactedCaller)
	r.Previous = hide(&r, "previous", req.Previous, redactedService)
	r.PreviousAtSidecar = hide(&r, "previous_at_sidecar", req.PreviousAtSidecar, redactedService)
	if d.Probing != nil {
		r.Probes = map[string]Probe{}
		for _, p := range d.Probing.Probes {
			result, hasAnswered := d.Probing.Results[p.Name]
			stored := Probe{Error: result.Error}
			if hasAnswered && result.Error == "" {
				stored.Code = &result.Code
			}
			r.Probes[p.Name] = stored
		}
	}
	return r
}

// Restore is the one way back to a request. A secret stays a placeholder, and each probe's output is empty.
func (r Request) Restore() model.Request {
	c := r.Consul
	req := model.Request{
		Service: r.Service.WithDefaults(), Source: r.Source, Caller: r.Caller, Previous: r.Previous, PreviousAtSidecar: r.PreviousAtSidecar,
		Environment: model.Environment{
			Node: r.Node, ConsulVersion: c.Version, Namespace: c.Namespace, Partition: c.Partition, Agentless: c.Agentless, ESM: c.ESM, Refusal: c.Refusal,
		},
		Probes: model.ProbeResults{},
	}
	for name, p := range r.Probes {
		if p.Error != "" {
			req.Probes[name] = model.ProbeResult{Error: p.Error}
		} else if p.Code != nil {
			req.Probes[name] = model.ProbeResult{Code: *p.Code}
		}
	}
	return req
}

// hide notes the name of a field in which redacted has changed anything.
func hide[T any](r *Request, name string, value T, redacted func(T) T) T {
	shown := redacted(value)
	if !reflect.DeepEqual(shown, value) && !jsontree.Equal(shown, value) { // the first is quicker
		r.Redacted = append(r.Redacted, name)
	}
	return shown
}

func redactedService(s *model.Service) *model.Service {
	if s == nil {
		return nil
	}
	return new(s.Redacted())
}

func redactedNode(n model.Node) model.Node {
	n.Meta = redactedMap(n.Meta, func(_, text string) string { return redact.Text(text) })
	return n
}

func redactedCaller(c *model.Caller) *model.Caller {
	if c == nil || c.Certificate == nil {
		return c
	}
	shown, certificate := *c, *c.Certificate
	certificate.Name, certificate.URIs = redact.Text(certificate.Name), slices.Clone(certificate.URIs)
	for i, uri := range certificate.URIs {
		certificate.URIs[i] = redact.Text(uri)
	}
	shown.Certificate = &certificate
	return &shown
}

// labelsAttribute is the one attribute that registrar does not choose. It may hold anything, under any name.
const labelsAttribute = "labels"

// redactedSource has the value of a container's label only if hooks are known to read it, and it is no known secret.
func redactedSource(source model.RequestSource, s model.Service, labelNames []string) model.RequestSource {
	source.Origin, source.Attributes = redact.Text(source.Origin), maps.Clone(source.Attributes)
	for name, value := range source.Attributes {
		if text, isText := value.(string); isText {
			source.Attributes[name] = redact.Text(text)
		}
	}
	if _, hasLabels := source.Attributes[labelsAttribute]; !hasLabels {
		return source
	}
	var secrets redact.Secrets
	for _, secret := range append(model.CredentialsOf(s), s.Token) {
		secrets.Add(string(secret))
	}
	source.Attributes[labelsAttribute] = redactedMap(labelsOf(source), func(name, value string) string {
		if _, isRead := slices.BinarySearch(labelNames, name); !isRead && value != "" {
			return redact.Placeholder
		}
		return secrets.Label(name, value)
	})
	return source
}

// labelsOf takes them as a source gives them, or as they are read from a record.
func labelsOf(source model.RequestSource) (labels map[string]string) {
	_ = json.Unmarshal(jsontree.Raw(source.Attributes[labelsAttribute]), &labels) // what is no text stays empty
	return labels
}

// redactedMap also hides the secrets of any URL in a key.
func redactedMap(texts map[string]string, redacted func(name, text string) string) map[string]string {
	if len(texts) == 0 {
		return texts
	}
	shown := make(map[string]string, len(texts))
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		shown[redact.Text(name)] = redacted(name, texts[name])
	}
	return shown
}
