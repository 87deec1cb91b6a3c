package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/baseline"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/precedent"
	"github.com/policy-registrar/registrar/provider/consul"
)

// baselineInput is all that a baseline is made from.
type baselineInput struct {
	instances []consul.Instance
	subjects  []baseline.Subject
	// notes say what could not be taken into account.
	notes []string
}

func (d baselineInput) submissions() (n int) {
	for _, s := range d.subjects {
		if s.Submission != nil {
			n++
		}
	}
	return n
}

// findSubjects joins the catalog, what a running registrar was given, and the configuration's files.
func (a *app) findSubjects(
	ctx context.Context, c config.Config, agent *consul.Provider, files statusFiles,
) (d baselineInput, err error) {
	d.notes = []string{}
	if d.instances, err = wholeCatalog(ctx, agent); err != nil {
		return d, fmt.Errorf("the catalog cannot be read in full: %w", err)
	}
	reported, err := a.reportedServices(ctx, files, d.instances)
	if err != nil {
		d.notes = append(d.notes, "what was submitted to a registrar: "+err.Error())
	}
	declared, err := a.declaredRequests(ctx, c, agent)
	if err != nil {
		return d, err
	}

	listings := judgedInCatalog(c, d.instances)
	for i := range listings {
		listing := &listings[i]
		subject, node := baseline.Subject{Listing: listing}, listing.Environment.Node
		at := audit.Instance{Node: node.Name, ID: listing.Service.ID, Namespace: listing.Service.ScopedID().Namespace}
		if s, isReported := reported[at]; isReported {
			if req, isWhole := s.request(node); isWhole {
				subject.Submission = &model.Precedent{Request: req, Checks: listing.Checks}
				if len(s.Probes) > 0 {
					subject.Submission.Labelled = []model.Service{listing.Service}
				}
			}
		}
		d.subjects = append(d.subjects, subject)
	}
	d.addDeclared(declared, c.Services.Owner)
	return d, d.addLabels(c.Hooks.Probes)
}

// addLabels gives a submission that probes cover the labels that it is listed with, in place of their results.
func (d *baselineInput) addLabels(probes []model.Probe) error {
	chain, err := hooks.NewChain(hooks.Options{Probes: probes})
	if err != nil {
		return err
	}
	for _, s := range d.subjects {
		if s.Listing != nil && s.Submission != nil && len(chain.ProbesOf(s.Submission.Request)) > 0 {
			s.Submission.Labelled = []model.Service{s.Listing.Service}
		}
	}
	return nil
}

// judgedInCatalog returns the catalog's services that hooks would be asked about. Nomad's own pass every gateway.
func judgedInCatalog(c config.Config, instances []consul.Instance) []model.Precedent {
	names := c.NomadServices()
	return precedent.FromCatalog(slices.DeleteFunc(slices.Clone(instances), func(i consul.Instance) bool {
		return audit.IsNomadItself(i, names)
	}))
}

// addDeclared takes a definition for the submission of the instance that its source has registered,
// unless a running registrar has told of that one. Any other definition is a subject of its own.
func (d *baselineInput) addDeclared(declared []model.Request, owner string) {
	if len(declared) == 0 {
		return
	}
	sources := map[model.Key]string{}
	for _, i := range d.instances {
		if markedOwner, source := i.Service.Owner(); markedOwner == owner {
			sources[model.NewKey(i.Node.Name, i.Service.Namespace, i.Service.ID)] = source
		}
	}
	unknown := map[model.Key]int{}
	for i, s := range d.subjects {
		if s.Submission == nil {
			unknown[keyOfRequest(s.Listing.Request)] = i
		}
	}
	for _, req := range declared {
		key, submission := keyOfRequest(req), &model.Precedent{Request: req}
		if i, isListed := unknown[key]; isListed && sources[key] == req.Source.Name {
			d.subjects[i].Submission = submission
		} else {
			d.subjects = append(d.subjects, baseline.Subject{Submission: submission})
		}
	}
}

func keyOfRequest(req model.Request) model.Key {
	return model.NewKey(req.Environment.Node.Name, req.Service.Namespace, req.Service.ID)
}

// wholeCatalog fails for a token that may not read everything, from which Consul hides the rest in silence.
func wholeCatalog(ctx context.Context, agent *consul.Provider) ([]consul.Instance, error) {
	instances, err := agent.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	readsAll, err := consulapi.Client{Consul: agent}.Permits(ctx,
		consulapi.Right{Resource: "service", Access: "read"}, consulapi.Right{Resource: "node", Access: "read"})
	switch {
	case consulapi.Status(err) == http.StatusNotFound: // an agent before 1.7 cannot tell
	case err != nil:
		return nil, err
	case !readsAll:
		return nil, errors.New(`the token needs service_prefix "" and node_prefix "", each with policy = "read"`)
	}
	return instances, nil
}

// declaredRequests returns what an engine would ask hooks about the configuration's definition files.
// It fails if any of them cannot be read.
func (a *app) declaredRequests(ctx context.Context, c config.Config, agent *consul.Provider) ([]model.Request, error) {
	if len(c.Services.Files) == 0 {
		return nil, nil
	}
	env, err := agent.Environment(ctx)
	if err != nil {
		return nil, err
	}
	opts := a.engineOptions(c)
	opts.Providers[core.DefaultProvider] = emptyAgent{env: env}
	if opts.Catalogs, err = catalogsFor(c.Services, agent); err != nil {
		return nil, err
	}
	for name, catalog := range opts.Catalogs {
		env, err := catalog.Environment(ctx)
		if err != nil {
			return nil, err
		}
		opts.Catalogs[name] = emptyCatalog{env: env}
	}

	var mu sync.Mutex
	var requests []model.Request
	opts.Admitter = admit.Func(func(_ context.Context, req model.Request) model.Decision {
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, req)
		return model.Decision{Verdict: model.Allow, Service: req.Service}
	})
	planned, err := runEngine(ctx, opts, (*core.Engine).Plan)
	for _, source := range planned.Sources {
		for _, problem := range source.Problems {
			if !problem.Warning {
				err = errors.Join(err, errors.New(problem.String()))
			}
		}
	}
	return requests, err
}
