package consul

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// List implements [model.Provider]. The services share their tags, maps and pointers
// with later listings, so a caller must copy what it changes.
func (p *Provider) List(ctx context.Context) (model.Listing, error) {
	began := time.Now()
	listing, err := p.list(ctx, "", p.everyNamespace(ctx))
	// The servers may go between the call for the services and that for the checks.
	hasLostChecks := len(listing.Services) > 0 && len(listing.Checks) == 0 && p.hadChecks.Load()
	if err == nil && (len(listing.Services) == 0 && !p.isKnownEmpty.Load() || hasLostChecks) {
		if err = p.wantServers(ctx); err == nil {
			listing, err = p.list(ctx, "", p.everyNamespace(ctx))
		}
	}
	p.isKnownEmpty.Store(err == nil && len(listing.Services) == 0)
	if err == nil {
		p.hadChecks.Store(len(listing.Checks) > 0)
		p.namespaces.listed(began)
	}
	return listing, err
}

// wantServers fails if an agent with ACLs cannot reach the leader. Such an agent hides all its services
// from a token that it has not cached, and a write that follows could take their IDs. It also fails for a token
// that the servers do not know: an agent that could resolve that one would have refused to list.
func (p *Provider) wantServers(ctx context.Context) error {
	_, err := p.as("").Self(ctx, consulapi.Leader)
	p.hasACLs.Store(!consulapi.ACLsOff(err))
	isUnknown := isUnknownToken(err) && p.credentials.Load().token != ""
	isRefused := consulapi.Status(err) != 0 && errors.Is(err, model.ErrRefused)
	if err == nil || isRefused && !isUnknown {
		return nil
	}
	return fmt.Errorf("it lists no service or no check, and cannot resolve the token, so it may be hiding some: %w", err)
}

// ConfirmToken fails unless the agent now lets the provider's token register a service. An agent that has
// failed to resolve a token hides everything from it until its cache expires, leader or not. So an empty
// listing is sure only if it began after this.
func (p *Provider) ConfirmToken(ctx context.Context, s model.Service) error {
	if !p.hasACLs.Load() {
		return nil
	}
	may, err := p.as("").Permits(ctx, p.rightToWrite(s))
	switch {
	case consulapi.Status(err) == http.StatusNotFound: // an agent before 1.7 cannot tell
		return nil
	case err == nil && !may:
		return &consulapi.Error{Status: http.StatusForbidden, Text: "Permission denied"}
	}
	return err
}

func (p *Provider) rightToWrite(s model.Service) consulapi.Right {
	write := consulapi.Right{Resource: "service", Segment: s.Name, Access: "write"}
	write.Namespace, write.Partition = p.scopeOf(s.Namespace, s.Partition)
	return write
}

// list reads some namespaces with a token, or with none the provider's.
func (p *Provider) list(ctx context.Context, token model.Secret, namespaces []string) (listing model.Listing, err error) {
	if listing.Services, err = p.services(ctx, token, namespaces); err != nil {
		return listing, err
	}
	for _, s := range listing.Services {
		p.namespaces.use(s.Namespace)
	}
	listing.Checks, err = p.checks(ctx, token, namespaces)
	return listing, err
}

// decodedServices is the agent's last list. At rest the next is the same, and decoding it is most of a resync's cost.
type decodedServices struct {
	digest   [sha256.Size]byte
	withMeta bool
	services []model.Service
}

func (p *Provider) services(ctx context.Context, token model.Secret, namespaces []string) ([]model.Service, error) {
	sum := sha256.New()
	var bodies [][]byte
	var query url.Values
	if p.IsGateway() { // which adds the services that it holds back to a listing
		query = consulapi.Query(consulapi.AsRegistered, "true")
	}
	for _, namespace := range namespaces {
		client := p.in(model.Ref{Namespace: namespace, Token: token})
		body, _, err := client.Call(ctx, http.MethodGet, "agent/services", query, nil)
		if err != nil {
			return nil, err
		}
		bodies = append(bodies, body)
		sum.Write(body)
	}
	now := &decodedServices{digest: [sha256.Size]byte(sum.Sum(nil)), withMeta: p.known().has(sinceMeta)}
	if last := p.listed.Load(); last != nil && last.digest == now.digest && last.withMeta == now.withMeta {
		return slices.Clone(last.services), nil
	}
	listing := model.Listing{Services: []model.Service{}}
	for _, body := range bodies {
		var services map[string]consulwire.ListedService
		if err := json.Unmarshal(body, &services); err != nil {
			return nil, fmt.Errorf("%s: %w: %w", p.opts.Address, consulapi.ErrUnlikeConsul, err)
		}
		listing.Services = slices.Grow(listing.Services, len(services))
		for _, listed := range services {
			if err := p.add(&listing, listed); err != nil {
				return nil, err
			}
		}
	}
	now.services = listing.Services
	p.listed.Store(now)
	return slices.Clone(now.services), nil
}

func (p *Provider) add(listing *model.Listing, listed consulwire.ListedService) error {
	s, err := listed.Model()
	if err != nil {
		return fmt.Errorf("service %q as Consul lists it: %w", listed.ID, err)
	}
	if !p.known().has(sinceMeta) {
		s = marksFromTags(s)
	}
	listing.Services = append(listing.Services, s)
	return nil
}

// Checks implements [model.HealthProvider].
func (p *Provider) Checks(ctx context.Context) ([]model.CheckState, error) {
	return p.checks(ctx, "", p.everyNamespace(ctx))
}

func (p *Provider) checks(ctx context.Context, token model.Secret, namespaces []string) ([]model.CheckState, error) {
	checks := []model.CheckState{}
	for _, namespace := range namespaces {
		var listed map[string]consulwire.ListedCheck
		if err := p.in(model.Ref{Namespace: namespace, Token: token}).ReadAgent(ctx, "checks", &listed); err != nil {
			return nil, err
		}
		checks = slices.Grow(checks, len(listed))
		for _, c := range listed {
			checks = append(checks, c.Model())
		}
	}
	return checks, nil
}

// Get implements [model.Provider]. It is one call, except on agents before 1.5.0,
// which can only list.
func (p *Provider) Get(ctx context.Context, ref model.Ref) (listing model.Listing, err error) {
	err = withFallbackToken(ref, func(ref model.Ref) error {
		err := errNoRoute
		if p.known().has(sinceServiceHealth) && model.FitsPath(ref.ID) {
			listing, err = p.getByHealth(ctx, ref)
		}
		if errors.Is(err, errNoRoute) {
			listing, err = p.list(ctx, ref.Token, []string{ref.Namespace})
		}
		return err
	})
	listing.Services = slices.DeleteFunc(listing.Services, func(s model.Service) bool { return s.ID != ref.ID })
	listing.Checks = slices.DeleteFunc(listing.Checks, func(c model.CheckState) bool { return c.ServiceID != ref.ID })
	if len(listing.Services) > 0 {
		p.namespaces.use(listing.Services[0].Namespace)
	}
	return listing, err
}

var errNoRoute = errors.New("the agent lacks this route")

// getByHealth uses the one route that returns a service with its checks. Its
// status code is the service's health.
func (p *Provider) getByHealth(ctx context.Context, ref model.Ref) (listing model.Listing, err error) {
	var health struct {
		Service *consulwire.ListedService
		Checks  []consulwire.ListedCheck
	}
	switch err := p.in(ref).ReadAgent(ctx, "health/service/id/"+ref.ID, &health); {
	case consulapi.Says(err, http.StatusNotFound, "AggregatedStatus"),
		consulapi.Says(err, http.StatusNotFound, ref.ID+" not found"):
		return listing, nil
	case consulapi.Status(err) == http.StatusNotFound:
		return listing, errNoRoute
	case err != nil:
		return listing, err
	case health.Service == nil:
		return listing, fmt.Errorf("service %q: %w", ref.ID, consulapi.ErrUnlikeConsul)
	}
	for _, c := range health.Checks {
		c.Namespace = health.Service.Namespace
		listing.Checks = append(listing.Checks, c.Model())
	}
	err = p.add(&listing, *health.Service)
	return listing, err
}

// withFallbackToken tries the provider's token after a service's own is refused,
// so that a service whose token was revoked can still be read and removed.
func withFallbackToken(ref model.Ref, call func(model.Ref) error) error {
	err := call(ref)
	if ref.Token != "" && consulapi.Status(err) == http.StatusForbidden {
		ref.Token = ""
		if call(ref) == nil {
			return nil
		}
	}
	return err
}
