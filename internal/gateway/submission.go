package gateway

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/consulwire"
	"github.com/policy-registrar/registrar/internal/gateway/ledger"
	"github.com/policy-registrar/registrar/provider/consul"
)

// submission is a service with every check that it would have after one call.
type submission struct {
	ledger.Submission
	// sent are the service's checks in this call; the others are from earlier ones.
	sent []model.Check
	// checkOnly is set for check/register, and sidecarCheck as well if that is for the sidecar.
	checkOnly    bool
	sidecarCheck *model.Check

	// current is what the agent has now, or nil, and checks are its checks. previous is the record that agrees with that.
	current  *model.Service
	checks   []model.CheckState
	previous *ledger.Record

	// These are set once it has been judged. registered is what stays if it is turned down.
	registered  *admit.Registered
	outcome     admit.Outcome
	awaitsCheck bool
	// isSent is set once the agent has taken the service, whatever becomes of the calls after that.
	isSent bool
}

func newSubmission(extras []consulwire.Extra, sent []model.Check) *submission {
	return &submission{Submission: ledger.Submission{Extras: slices.Clone(extras)}, sent: sent}
}

// lookUp reads the service with the caller's token.
func (c *call) lookUp(s *submission, id string) error {
	if err := (model.Service{ID: id, Name: "any"}).Validate(); err != nil {
		return refuse(http.StatusBadRequest, "%s", err)
	}
	observed, err := c.observeService(c.reader, c.ref(id))
	s.observe(c.records.Get(c.scoped(id)), observed)
	return err
}

// lookUpParent is lookUp for the parent of a sidecar. The caller needs no right to the parent,
// so registrar's own token is tried next, and the record stands if that is refused too.
func (c *call) lookUpParent(s *submission, parent *ledger.Record) error {
	ref := c.ref(parent.Submitted.ID)
	observed, err := c.observeService(c.reader, ref)
	if isForbidden(err) {
		ref.Token = ""
		observed, err = c.observeService(c.Host.Provider(), ref)
	}
	if isForbidden(err) && !parent.IsHeld() {
		observed, err = ledger.Observed{Service: &parent.Admitted}, nil
		for _, check := range parent.Admitted.Checks {
			observed.Checks = append(observed.Checks, model.CheckState{ID: check.ID, Name: check.Name})
		}
	}
	s.observe(parent, observed)
	return err
}

func (c *call) observeService(reader *consul.Provider, ref model.Ref) (observed ledger.Observed, err error) {
	err = c.read(func(ctx context.Context) (err error) {
		observed, err = readService(ctx, reader, ref)
		return err
	})
	return observed, err
}

// readService leaves out the check for maintenance, which is outside policy.
func readService(ctx context.Context, reader *consul.Provider, ref model.Ref) (ledger.Observed, error) {
	listing, err := reader.Get(ctx, ref)
	if len(listing.Services) == 0 {
		return ledger.Observed{}, err
	}
	isMaintenance := func(c model.CheckState) bool { return strings.HasPrefix(c.ID, "_service_maintenance:") }
	return ledger.Observed{Service: &listing.Services[0], Checks: slices.DeleteFunc(listing.Checks, isMaintenance)}, err
}

func (s *submission) observe(r *ledger.Record, observed ledger.Observed) {
	s.current, s.checks, s.previous = observed.Service, observed.Checks, ledger.Next(r, observed, time.Now())
}

func (s *submission) agentHas(checkID string) bool {
	return slices.ContainsFunc(s.checks, func(c model.CheckState) bool { return c.ID == checkID })
}

func (s *submission) addToSidecar(check model.Check) {
	sidecar := ledger.WithoutCheck(*s.previous.Submitted.Sidecar(), check.ID)
	sidecar.Checks = append(sidecar.Checks, check)
	s.Service, s.checkOnly, s.sidecarCheck = s.previous.Submitted.WithSidecar(&sidecar), true, &check
	s.Service.Checks = nil // addEarlierChecks knows which are still there
	for i, e := range s.Extras {
		s.Extras[i].Path = slices.Concat(sidecarPath, e.Path)
	}
}

// sidecarPath leads to the sidecar in the body of a registration.
var sidecarPath = []string{"Connect", "SidecarService"}

// addEarlierChecks adds the checks that outlive this call.
func (s *submission) addEarlierChecks() {
	var known []model.Check
	if r := s.previous; r != nil {
		known = r.Admitted.Checks
		for _, c := range r.Submitted.Checks {
			if !ledger.HasCheck(s.Service.Checks, c.ID) && (s.agentHas(c.ID) || r.IsLocal(c.ID)) {
				s.Service.Checks = append(slices.Clip(s.Service.Checks), c)
			}
		}
		for _, e := range r.Extras {
			if ofCheck := len(e.Path) == 2 && e.Path[0] == "Checks"; ofCheck && !ledger.HasCheck(s.sent, e.Path[1]) || !ofCheck && s.checkOnly {
				s.Extras = append(s.Extras, e)
			}
		}
	}
	for _, c := range s.checks {
		if !ledger.HasCheck(s.Service.Checks, c.ID) && !ledger.HasCheck(known, c.ID) {
			s.Service.Checks = append(slices.Clip(s.Service.Checks), ledger.UndefinedCheck(c.ID, c.Name))
		}
	}
}

// asRegistered is the service as the agent has it, which it must have.
func (s *submission) asRegistered() model.Service {
	if s.previous == nil || s.previous.IsHeld() {
		return ledger.FromAgent(*s.current, s.checks)
	}
	registered := s.previous.Admitted
	registered.Checks = slices.DeleteFunc(slices.Clone(registered.Checks), func(c model.Check) bool { return !s.agentHas(c.ID) })
	return registered
}

// names are those that the caller must be able to write: the submitted ones, and whichever has the ID now.
func (s *submission) names() []string {
	sidecar := s.Service.Sidecar()
	if s.sidecarCheck != nil {
		return []string{sidecar.Name}
	}
	names := []string{s.Service.Name}
	if sidecar != nil && !s.checkOnly {
		names = append(names, sidecar.Name)
	}
	if s.current != nil {
		names = append(names, s.current.Name)
	} else if s.previous != nil {
		names = append(names, s.previous.Submitted.Name)
	}
	return names
}

// admittedNames are those that the agent will ask the caller to be able to write.
func (s *submission) admittedNames() (names []string) {
	for _, in := range s.Decision.Service.Instances() {
		names = append(names, in.Service.Name)
	}
	if s.current != nil {
		names = append(names, s.current.Name)
	}
	return names
}
