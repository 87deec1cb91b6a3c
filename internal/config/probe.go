package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"golang.org/x/net/http/httpguts"

	"github.com/policy-registrar/registrar/core/model"
)

type probeSyntax struct {
	Name          string         `hcl:"name,label"`
	At            hcl.Range      `hcl:",def_range"`
	Services      *hcl.Attribute `hcl:"services,optional"`
	HTTP          *hcl.Attribute `hcl:"http,optional"`
	Header        *hcl.Attribute `hcl:"header,optional"`
	TLSServerName string         `hcl:"tls_server_name,optional"`
	TLSSkipVerify bool           `hcl:"tls_skip_verify,optional"`
	Command       *hcl.Attribute `hcl:"command,optional"`
	Interval      *hcl.Attribute `hcl:"interval,optional"`
	Timeout       *hcl.Attribute `hcl:"timeout,optional"`
	// These are read only to say where they belong.
	CAFile   *hcl.Attribute `hcl:"ca_file,optional"`
	CertFile *hcl.Attribute `hcl:"cert_file,optional"`
	KeyFile  *hcl.Attribute `hcl:"key_file,optional"`
}

func (l *loader) probes(blocks []probeSyntax) (probes []model.Probe) {
	for i, b := range blocks {
		before := len(l.diagnostics)
		if slices.ContainsFunc(blocks[:i], func(other probeSyntax) bool { return other.Name == b.Name }) {
			l.fail(b.At, "another probe is already named %q", b.Name)
		}
		if file := cmp.Or(b.CAFile, b.CertFile, b.KeyFile); file != nil {
			l.fail(file.Range, "%s belongs in a probe_tls block, which says for which hosts it is used", file.Name)
		}
		l.refuseInterpolated(b.HTTP, b.Command)
		p := model.Probe{
			Name: b.Name, Services: l.names(b.Services), Interval: l.duration(b.Interval), Timeout: l.duration(b.Timeout),
			HTTP: l.name(b.HTTP), Header: l.header(b.Header), TLSServerName: b.TLSServerName, TLSSkipVerify: b.TLSSkipVerify,
			Command: decode[[]string](l, b.Command), Dir: l.dir,
		}
		if err := p.Validate(); err != nil && len(l.diagnostics) == before {
			l.fail(b.At, "probe %q: %s", b.Name, err)
		}
		probes = append(probes, p)
	}
	return probes
}

// refuseInterpolated explains a placeholder that is written as one of HCL's variables.
func (l *loader) refuseInterpolated(attributes ...*hcl.Attribute) {
	for _, a := range attributes {
		if a == nil {
			continue
		}
		for _, variable := range a.Expr.Variables() {
			if name := variable.RootName(); name == "address" || name == "port" {
				l.fail(variable.SourceRange(), `%s: write the placeholder as "{%s}", in quotes and without a $`, a.Name, name)
			}
		}
	}
}

// header takes a list for each name, as a check does, or one string. Its errors quote no value.
func (l *loader) header(a *hcl.Attribute) map[string][]string {
	if a == nil {
		return nil
	}
	pairs, diagnostics := hcl.ExprMap(a.Expr)
	if diagnostics.HasErrors() {
		l.fail(a.Range, `header must be an object, such as { Authorization = "Bearer ..." }`)
	}
	header := map[string][]string{}
	for _, pair := range pairs {
		name, values := l.text(&hcl.Attribute{Expr: pair.Key}), []string{""}
		isText := !gohcl.DecodeExpression(pair.Value, nil, &values[0]).HasErrors() || !gohcl.DecodeExpression(pair.Value, nil, &values).HasErrors()
		if !httpguts.ValidHeaderFieldName(name) { // it may be a whole line, with its value
			l.fail(pair.Key.Range(), "each header needs a name that HTTP allows")
		} else if !isText || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			l.fail(pair.Key.Range(), "header %q needs one line of text, or a list of them", name)
		}
		header[name] = append(header[name], values...)
	}
	return header
}

// releaseProbes are those of a release, which has no programs and no folder to run one in.
func (l *loader) releaseProbes(blocks []probeSyntax) []model.Probe {
	probes := l.probes(blocks)
	for i, p := range probes {
		probes[i].Dir = ""
		if len(p.Command) > 0 && !filepath.IsAbs(p.Command[0]) && strings.ContainsAny(p.Command[0], `/\`) {
			l.fail(blocks[i].Command.Range, "a release holds no programs: name one that is on each member's PATH, or give its whole path")
		}
	}
	return probes
}
