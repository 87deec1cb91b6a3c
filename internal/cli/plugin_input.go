package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/support/text"
	"github.com/policy-registrar/registrar/policy"
)

// hookInput is the document that `explain --input` prints.
type hookInput struct {
	Service  *model.Service
	Source   model.RequestSource
	Node     model.Node
	Consul   struct{ Version string }
	Caller   *model.Caller
	Previous *model.Service
	Live     *model.Service
	Probes   model.ProbeResults
	Params   map[string]any
}

// readHookInput reads a file, or standard input for "-". limit is limits.policy_size, since the input may hold a params_file.
func (a *app) readHookInput(path string, limit int64) (in hookInput, _ error) {
	name, source := "standard input", a.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return in, fmt.Errorf("--input: %w", err)
		}
		defer func() { _ = file.Close() }()
		name, source = path, file
	}
	limit = cmp.Or(limit, policy.DefaultMaxBytes)
	content, err := io.ReadAll(io.LimitReader(source, limit+1))
	if err != nil {
		return in, fmt.Errorf("--input: %w", err)
	} else if int64(len(content)) > limit {
		return in, fmt.Errorf("%s is larger than the limit (limits.policy_size) of %d bytes", name, limit)
	}
	content = text.Decode(content)
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	err = cmp.Or(json.Unmarshal(content, new(json.RawMessage)), decoder.Decode(&in))
	if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		name = fmt.Sprintf("%s:%d", name, 1+bytes.Count(content[:syntax.Offset], []byte("\n")))
	} else if err == nil && in.Service == nil {
		err = errors.New(`it has no "service"`)
	}
	if err != nil {
		return in, fmt.Errorf("%s: not a hook's input, such as `registrar explain --input` prints: %w", name, err)
	}
	return in, nil
}

// forPhase leaves out what a chain would not show to a phase.
func (in hookInput) forPhase(phase hooks.Phase) *hooks.Input {
	req := model.Request{
		Service: *in.Service, Source: in.Source, Caller: in.Caller, Live: in.Live,
		Environment: model.Environment{Node: in.Node, ConsulVersion: in.Consul.Version},
	}
	if phase == hooks.Mutate {
		req.Probes = in.Probes
	} else {
		req.Previous = in.Previous
	}
	return hooks.NewInput(req)
}

// phaseAnswer is a plugin's answer as the host has understood it, in the keys of the ABI.
type phaseAnswer struct {
	Set          map[string]any      `json:"set,omitempty"`
	RemoveTags   []string            `json:"remove_tags,omitempty"`
	AddTags      []string            `json:"add_tags,omitempty"`
	Deny         []string            `json:"deny,omitempty"`
	Warn         []string            `json:"warn,omitempty"`
	RejectChecks []map[string]string `json:"reject_checks,omitempty"`
	Claims       []map[string]string `json:"claims,omitempty"`
}

func askPhase(ctx context.Context, hook hooks.Hook, phase hooks.Phase, in *hooks.Input) (phaseAnswer, error) {
	if phase == hooks.Mutate {
		m, err := hook.Mutator.Mutate(ctx, in)
		return phaseAnswer{Set: m.Set, RemoveTags: m.RemoveTags, AddTags: m.AddTags}, err
	}
	v, err := hook.Validator.Validate(ctx, in)
	answer := phaseAnswer{Deny: v.Deny, Warn: v.Warn}
	for _, r := range v.RejectChecks {
		answer.RejectChecks = append(answer.RejectChecks, map[string]string{"id": r.ID, "reason": r.Reason})
	}
	for _, c := range v.Claims {
		answer.Claims = append(answer.Claims, map[string]string{"key": c.Key, "holder": c.Holder})
	}
	return answer, err
}
