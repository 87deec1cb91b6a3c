package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/policy-registrar/registrar/core/internal/engine"
	"github.com/policy-registrar/registrar/core/internal/plan"
	"github.com/policy-registrar/registrar/core/model"
)

// An agent silently leaves out of a listing what the token may not see. That is the private services, which have
// tokens of their own. And it is everything while the agent cannot resolve the token, as when it has lost its servers.

// reading is a listing of the provider, with the private services added.
type reading struct {
	model.Listing
	// ours is one of the owner's services that was listed, if any was.
	ours model.Ref
	// unread are the private services that could not be read, and errs has the reasons.
	unread []model.Ref
	errs   map[model.Key]error
	// condition is set only if no service was listed. It differs once anything comes into view.
	condition string
}

// read fails for an empty listing that is known to be false: an agent never calls a single service absent that it has.
func (a *Agent) read(ctx context.Context, private []model.Ref) (r reading, err error) {
	a.mu.Lock()
	had := a.ours
	a.mu.Unlock()
	if r.Listing, err = a.Provider.List(ctx); err != nil {
		return r, err
	}
	isEmpty, checks := len(r.Services) == 0, r.Checks
	if isEmpty && had.ID != "" {
		if one, err := a.Provider.Get(ctx, had); err != nil || len(one.Services) > 0 {
			return r, fmt.Errorf("it lists no service, and yet %q is not gone; "+
				"it may lack its servers, or the token its rights", had.ID)
		}
	}
	if i := slices.IndexFunc(r.Services, a.owns); i >= 0 {
		r.ours = r.Services[i].Ref()
	}
	a.addPrivate(ctx, &r, private)
	if isEmpty {
		var inView []model.Key
		for _, c := range checks {
			inView = append(inView, Key(c.Namespace, c.ID))
		}
		slices.SortFunc(inView, model.Key.Compare)
		r.condition = fmt.Sprintf("no service, the checks %q, and %d unread", inView, len(r.unread))
	}
	return r, nil
}

func (a *Agent) owns(s model.Service) bool {
	owner, _ := s.Owner()
	return owner == a.owner
}

func (a *Agent) addPrivate(ctx context.Context, r *reading, private []model.Ref) {
	if len(private) == 0 {
		return
	}
	r.errs = map[model.Key]error{}
	listed := map[model.ScopedID]bool{} // by exact spelling, since an agent can have several
	for _, s := range r.Services {
		listed[s.ScopedID()] = true
	}
	for _, ref := range private {
		if listed[model.NewScopedID(ref.Namespace, ref.ID)] {
			continue
		}
		if one, err := a.Provider.Get(ctx, ref); err == nil {
			r.Services, r.Checks = append(r.Services, one.Services...), append(r.Checks, one.Checks...)
		} else {
			r.unread, r.errs[Key(ref.Namespace, ref.ID)] = append(r.unread, ref), err
		}
	}
}

// tokenConfirmer is a provider whose agent can say whether it has resolved the provider's token.
type tokenConfirmer interface {
	ConfirmToken(context.Context, model.Service) error
}

// wantStillEmpty comes before each write that was planned on an empty listing. That listing may have hidden another
// spelling of the ID, or the owner of a check's ID. So the agent must confirm the token, and then list the same again.
func (a *Agent) wantStillEmpty(ctx context.Context, w *plan.Write, condition string) error {
	// A service with its own token says nothing of the one that lists.
	if confirmer, ok := a.Provider.(tokenConfirmer); ok && len(w.Parts) > 0 && w.Parts[0].Service.Token == "" {
		if err := confirmer.ConfirmToken(ctx, w.Parts[0].Service); err != nil {
			return err
		}
	}
	a.mu.Lock()
	unread := a.unread
	a.mu.Unlock()
	if now, err := a.read(ctx, unread); err != nil || now.condition != condition {
		return engine.ErrOutdated // its listing will meet the error too
	}
	return nil
}
