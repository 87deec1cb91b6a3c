// Package cases runs table tests: a definition, and what the whole chain should make of it.
package cases

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/claims"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/source/definition"
	"github.com/policy-registrar/registrar/policy"
)

// Suffix ends the name of a file of cases.
const Suffix = "_test.hcl"

// IsFile reports whether a name ends in [Suffix], in any case.
func IsFile(name string) bool { return strings.HasSuffix(strings.ToLower(name), Suffix) }

var versionPattern = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// Case is one case block.
type Case struct {
	Name string    `hcl:"name,label"`
	At   hcl.Range `hcl:",def_range"`

	// One of these gives the service.
	Service *hcl.Attribute `hcl:"service,optional"`
	File    string         `hcl:"file,optional"`
	// Registered is the version that stands, as it was admitted. Without it the service is new.
	Registered *hcl.Attribute `hcl:"registered,optional"`
	// Source, Caller and Previous are as in the hook input. Others are registered, and hold what they claim.
	Source   *hcl.Attribute `hcl:"source,optional"`
	Caller   *hcl.Attribute `hcl:"caller,optional"`
	Previous *hcl.Attribute `hcl:"previous,optional"`
	Others   *hcl.Attribute `hcl:"others,optional"`
	// Probes are made-up results, by the name of the probe. No probe is run.
	Probes *hcl.Attribute `hcl:"probes,optional"`
	// Tolerated are violations, as "hook: message", that have a precedent. Held has the rival that holds each key.
	Tolerated []string          `hcl:"tolerated,optional"`
	Held      map[string]string `hcl:"held,optional"`

	ConsulVersion string            `hcl:"consul_version,optional"`
	Node          string            `hcl:"node,optional"`
	Datacenter    string            `hcl:"datacenter,optional"`
	NodeMeta      map[string]string `hcl:"node_meta,optional"`
	NodeAddress   string            `hcl:"node_address,optional"`
	// Agentless puts the service in a catalog, where hooks also see NodeTaggedAddresses.
	Agentless           bool              `hcl:"agentless,optional"`
	NodeTaggedAddresses map[string]string `hcl:"node_tagged_addresses,optional"`

	Verdict        string            `hcl:"verdict"`
	Messages       []string          `hcl:"messages,optional"`
	RejectedChecks *[]string         `hcl:"rejected_checks,optional"`
	Claims         map[string]string `hcl:"claims,optional"`
	Result         *hcl.Attribute    `hcl:"result,optional"`
	// Exact has Result stand for the whole service: what it leaves out must be absent or empty.
	Exact bool `hcl:"exact,optional"`

	entry     model.Entry
	situation situation
	result    map[string]any
	// index is the case's place in its file.
	index int
	// decision is that of the last run. It is nil if the case was at fault itself.
	decision *model.Decision
}

// Load reads a file of cases.
func Load(path string) (_ []Case, warnings []model.Problem, _ error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // reading a pipe may never end
		return nil, nil, fmt.Errorf("%s: not a regular file", path)
	}
	all, warnings, err := decode(path)
	if err != nil {
		return nil, nil, err
	}
	for i := range all {
		if err := all[i].prepare(path); err != nil {
			return nil, nil, all[i].placed(err)
		}
	}
	return all, warnings, nil
}

// decode reads what the cases of a file expect, and no other file.
func decode(path string) (_ []Case, warnings []model.Problem, _ error) {
	var file struct {
		Cases []Case `hcl:"case,block"`
	}
	reading, err := config.DecodeFile(path, &file)
	if err != nil {
		return nil, nil, err
	}
	for i := range file.Cases {
		c := &file.Cases[i]
		result, diagnostics := config.Object(c.Result)
		if err := config.Errors(diagnostics); err != nil {
			return nil, nil, c.placed(err)
		}
		c.index, c.result = i, result
	}
	return file.Cases, reading.Warnings, nil
}

func (c *Case) placed(err error) error {
	return fmt.Errorf("%s:%d: case %q: %w", c.At.Filename, c.At.Start.Line, c.Name, err)
}

func (c *Case) prepare(path string) error {
	if !slices.Contains([]model.Verdict{model.Allow, model.Deny, model.Error}, model.Verdict(c.Verdict)) {
		return fmt.Errorf("verdict %q is not one of allow, deny, error", c.Verdict)
	}
	if (c.Service == nil) == (c.File == "") {
		return fmt.Errorf("it needs either %q or %q", "service", "file")
	}
	if c.ConsulVersion != "" && !versionPattern.MatchString(c.ConsulVersion) {
		return fmt.Errorf("consul_version %q must be three numbers, such as 1.7.3", c.ConsulVersion)
	}
	service, diagnostics := config.Object(c.Service)
	if err := config.Errors(diagnostics); err != nil {
		return err
	}

	origin := path
	content, err := json.Marshal(map[string]any{"service": service})
	if c.File != "" {
		origin = c.File
		if !filepath.IsAbs(origin) {
			origin = filepath.Join(filepath.Dir(path), origin)
		}
		content, err = os.ReadFile(origin)
	}
	if err != nil {
		return err
	}
	if c.entry, err = parseOne("its definition", origin, content); err != nil {
		return err
	}
	c.situation, err = c.readSituation(path)
	return err
}

func parseOne(what, origin string, content []byte) (model.Entry, error) {
	snapshot := definition.Join(definition.Parse(origin, content, definition.Limits{}))
	if snapshot.Partial {
		return model.Entry{}, fmt.Errorf("%s: %s", what, snapshot.Problems[0].Message)
	} else if len(snapshot.Entries) != 1 {
		return model.Entry{}, fmt.Errorf("%s has %d services, not one", what, len(snapshot.Entries))
	}
	return snapshot.Entries[0], nil
}

// Run puts the case through an admitter.
func (c *Case) Run(ctx context.Context, admitter model.Admitter) policy.TestResult {
	started := time.Now()
	d, faults := c.decide(ctx, admitter)
	if len(faults) == 0 {
		c.decision = &d
	}
	if d.Verdict != "" {
		faults = append(faults, c.compare(d)...)
	}
	return policy.TestResult{
		Name: c.Name, File: c.At.Filename, Line: c.At.Start.Line,
		Passed: len(faults) == 0, Detail: strings.Join(faults, "\n"), Took: time.Since(started),
	}
}

// decide returns what an admitter makes of the case. If the faults keep it from being asked, the decision has no verdict.
func (c *Case) decide(ctx context.Context, admitter model.Admitter) (_ model.Decision, faults []string) {
	req, writer := c.request(), claims.Join(&claims.Table{}, nil)
	var err error
	if req.Probes, err = resultsFor(c.situation.answers, admitter, req); err != nil {
		return model.Decision{}, []string{err.Error()}
	}
	hold := func(id model.Key, registered model.Service) {
		if claimer, ok := admitter.(model.Claimer); ok {
			asRegistered := model.Request{Service: registered, Source: req.Source, Environment: req.Environment}
			held, err := claimer.ClaimsOf(ctx, asRegistered)
			if err != nil {
				faults = append(faults, fmt.Sprintf("the claims of %q are not known: %s", registered.ID, err))
			}
			writer.Hold(id, held)
		}
	}
	own := model.Key{ID: "own"}
	if standing := cmp.Or(c.situation.registered, c.situation.previous); standing != nil {
		hold(own, *standing)
	}
	for i, other := range c.situation.others {
		hold(model.Key{ID: strconv.Itoa(i)}, other)
	}
	d := admit.Judge(ctx, admitter, req)
	decided, _ := writer.Look(own, d.Claims)
	for i, claim := range decided {
		if rival := c.Held[claim.Key]; rival != "" && rival != claim.Holder {
			decided[i].HeldBy, decided[i].Lost = rival, true
		}
	}
	return claims.Settle(d, decided), faults
}

func (c *Case) request() model.Request {
	s, entry := c.situation, c.entry
	env := model.Environment{ConsulVersion: c.ConsulVersion, Node: model.Node{Name: c.Node, Datacenter: c.Datacenter, Meta: c.NodeMeta, Address: c.NodeAddress}}
	env.Agentless, env.ESM, env.Node.TaggedAddresses = c.Agentless, s.source.Attributes["checks"] == "esm", c.NodeTaggedAddresses
	entry.Origin, entry.Attributes = cmp.Or(s.source.Origin, entry.Origin), s.source.Attributes
	req := admit.Request(model.SourceInfo{Kind: s.source.Kind, Name: s.source.Name}, entry, env)
	req.Caller, req.Previous = s.caller, s.previous
	for _, violation := range c.Tolerated {
		hook, message, _ := strings.Cut(violation, ": ")
		req.Tolerated = append(req.Tolerated, model.Message{Hook: hook, Message: message + hooks.ToleratedNote})
	}
	if s.registered != nil {
		req.Registered = &model.Request{Service: *s.registered, Source: req.Source, Environment: env, Caller: s.caller}
	}
	return req
}
