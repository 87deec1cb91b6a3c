package cases

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/replay"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
)

// Reproduce returns a file with one case, under the lines of a comment: a request without its secrets, and the whole
// result. d is what the admitter made of the request. The case is run, and expects what that gives, so it passes.
// Its comment says how that differs from d, as it does if a hook reads a secret.
func Reproduce(ctx context.Context, admitter model.Admitter, req model.Request, d model.Decision, comment []string) ([]byte, error) {
	file := hclwrite.NewEmptyFile()
	body := file.Body().AppendNewBlock("case", []string{d.ScopedID().String()}).Body()
	stored := replay.Store(req, d)
	writeRequest(body, stored)
	writeSurroundings(body, d)

	body.AppendNewline()
	body.SetAttributeRaw("verdict", Tokens(d.Verdict))
	c, err := readBack(file.Bytes())
	if err != nil {
		return nil, fmt.Errorf("no case can hold this request: %w", err)
	}
	result, faults := c.decide(ctx, admitter)
	if len(faults) > 0 {
		return nil, fmt.Errorf("no case can hold this request: %s", faults[0])
	}
	WriteExpectations(body, withPlainHooks(result))

	if differences := replay.Differences(d, result); len(differences) > 0 {
		lacks := "some of the request's circumstances"
		if len(stored.Redacted) > 0 {
			lacks = "the secrets in " + strings.Join(stored.Redacted, " and ")
		}
		comment = append(comment, "The case has another result than the service, perhaps since it lacks "+lacks+":")
		for _, line := range differences {
			comment = append(comment, "  "+line)
		}
	}
	var text bytes.Buffer
	for _, line := range comment {
		text.WriteString("# " + asOneLine(line) + "\n")
	}
	return append(text.Bytes(), file.Bytes()...), nil
}

// withPlainHooks names a release's hooks as its own folder does, where its cases are run. The longer name holds the shorter.
func withPlainHooks(d model.Decision) model.Decision {
	for _, messages := range []*[]model.Message{&d.Errors, &d.Denials, &d.Warnings, &d.DryRun} {
		*messages = slices.Clone(*messages)
		for i, m := range *messages {
			(*messages)[i].Hook = strings.TrimPrefix(m.Hook, config.ReleasePrefix)
		}
	}
	d.RejectedChecks = slices.Clone(d.RejectedChecks)
	for i, r := range d.RejectedChecks {
		d.RejectedChecks[i].Hook = strings.TrimPrefix(r.Hook, config.ReleasePrefix)
	}
	return d
}

// asOneLine escapes what would end a comment, or act on a terminal.
func asOneLine(line string) string {
	var shown strings.Builder
	for _, r := range line {
		if strconv.IsPrint(r) {
			shown.WriteRune(r)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

func writeRequest(body *hclwrite.Body, r replay.Request) {
	for _, service := range []struct {
		name  string
		value *model.Service
	}{{"service", &r.Service}, {"previous", r.Previous}} {
		if service.value != nil {
			body.SetAttributeRaw(service.name, Tokens(definitionOf(*service.value)))
		}
	}
	source := map[string]any{"kind": r.Source.Kind, "name": r.Source.Name, "origin": r.Source.Origin}
	setUnlessEmpty := func(name string, value any) {
		if !isEmpty("", value) && value != false {
			body.SetAttributeRaw(name, Tokens(value))
		}
	}
	if len(r.Source.Attributes) > 0 {
		source["attributes"] = r.Source.Attributes
	}
	setUnlessEmpty("source", source)
	setUnlessEmpty("caller", jsontree.Of(r.Caller))
	setUnlessEmpty("node", r.Node.Name)
	setUnlessEmpty("node_address", r.Node.Address)
	setUnlessEmpty("node_meta", jsontree.Of(r.Node.Meta))
	setUnlessEmpty("node_tagged_addresses", jsontree.Of(r.Node.TaggedAddresses))
	setUnlessEmpty("datacenter", r.Node.Datacenter)
	setUnlessEmpty("consul_version", r.Consul.Version)
	setUnlessEmpty("agentless", r.Consul.Agentless)
}

// definitionOf leaves out the fields that say nothing. Below them, an empty value may be a user's.
func definitionOf(s model.Service) map[string]any {
	tree := jsontree.Of(s)
	maps.DeleteFunc(tree, func(name string, value any) bool { return isEmpty("", value) && name != "connect" && name != "proxy" })
	return tree
}

// writeSurroundings adds what only the decision shows: the results of probes, the precedents and the rivals.
func writeSurroundings(body *hclwrite.Body, d model.Decision) {
	answers := map[string]map[string]any{}
	if d.Probing != nil {
		for name, result := range d.Probing.Results {
			answers[name] = answerOf(result, replay.ReadsOutput(d.Probing, name))
		}
	}
	if len(answers) > 0 {
		body.SetAttributeRaw("probes", Tokens(answers))
	}
	var tolerated []string
	for _, m := range replay.Tolerated(d) {
		tolerated = append(tolerated, strings.TrimSuffix(m.String(), hooks.ToleratedNote))
	}
	if len(tolerated) > 0 {
		body.SetAttributeRaw("tolerated", Tokens(tolerated))
	}
	held := map[string]string{}
	for _, c := range d.Claims {
		if c.Lost {
			held[c.Key] = c.HeldBy
		}
	}
	if len(held) > 0 {
		body.SetAttributeRaw("held", Tokens(held))
	}
}

// answerOf has the output only if hooks may read it.
func answerOf(result model.ProbeResult, withOutput bool) map[string]any {
	if result.Error != "" {
		return map[string]any{"error": result.Error}
	}
	answer := map[string]any{"code": result.Code}
	switch {
	case !withOutput || result.Output == "":
	case result.JSON != nil && !json.Valid([]byte(result.Output)): // the output is only the start of the answer
		answer["json"] = result.JSON
	default:
		answer["output"] = result.Output
	}
	return answer
}

// readBack reads the one case of a text as [Load] would.
func readBack(text []byte) (*Case, error) {
	const name = "case" + Suffix
	var file struct {
		Case Case `hcl:"case,block"`
	}
	parsed, diagnostics := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if !diagnostics.HasErrors() {
		diagnostics = gohcl.DecodeBody(parsed.Body, nil, &file)
	}
	if err := config.Errors(diagnostics); err != nil {
		return nil, err
	}
	return &file.Case, file.Case.prepare(name)
}
