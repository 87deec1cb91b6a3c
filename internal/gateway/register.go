package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

// submission is a service with every check that it would have after one call.
type submission struct {
	service core.Service
	extras  []consulwire.Extra
	// sent are the checks in this call; the others are from earlier ones.
	sent []core.Check
	// checkOnly is set for check/register, and replace for replace-existing-checks.
	checkOnly, replace bool
	// recovered is set if hooks have already edited service, so that their edits must not be written again.
	recovered bool

	previous *record
	// current is what the agent has now, or nil, and checks are its checks.
	current *core.Service
	checks  []core.CheckState
}

func (s *submission) agentHas(checkID string) bool {
	return slices.ContainsFunc(s.checks, func(c core.CheckState) bool { return c.ID == checkID })
}

func (c *call) registerService() error {
	body, err := c.body(c.Limits.Bytes)
	if err != nil {
		return err
	}
	service, extras, err := consulwire.DecodeService(body)
	if err := cmp.Or(err, refuseStandIns(service.AllChecks()...)); err != nil {
		return badRequest(err)
	}
	service = asSubmission(service)
	if service.Name == "" {
		return &refusal{http.StatusBadRequest, "Missing service name"}
	}
	c.replace = consulwire.ReplacesChecks(c.r.URL.Query())

	defer c.forgetTaken(service.ID)
	defer c.records.lock(service.ID)()
	s := &submission{service: service, extras: extras, sent: service.Checks, replace: c.replace}
	if err := c.lookUp(s, service.Ref()); err != nil {
		return err
	}
	return c.submit(s)
}

// asSubmission completes a decoded service, without the token, which grants nothing
// in a body, and without the key that the view may have lent to the client.
func asSubmission(s core.Service) core.Service {
	s.Token = ""
	delete(s.Meta, resubmitKey)
	return s.WithDefaults()
}

func (c *call) registerCheck() error {
	body, err := c.body(c.Limits.Bytes)
	if err != nil {
		return err
	}
	check, extras, err := consulwire.DecodeCheck(body)
	if err := cmp.Or(err, refuseStandIns(check.Check)); err != nil {
		return badRequest(err)
	}
	if err := c.checkIsFree(check.ID); err != nil {
		return err
	}

	defer c.forgetTaken(check.ServiceID)
	defer c.records.lock(check.ServiceID)()
	s := &submission{extras: extras, sent: []core.Check{check.Check}, checkOnly: true}
	ref := core.Ref{ID: check.ServiceID, Namespace: check.Namespace, Partition: check.Partition}
	if check.ServiceID == "" { // a check of the node is outside policy
		return c.putCheck(ref, check.Check, extras)
	}
	if r, _, _ := c.versionsOf(ref.ID); r != nil {
		ref.ID = r.Submitted.ID // a sidecar is judged with its parent
	}
	if err := c.lookUp(s, ref); err != nil {
		return err
	}
	switch {
	case s.previous != nil && ref.ID != check.ServiceID:
		s.addToSidecar(check.Check)
		return c.submit(s)
	case s.previous != nil:
		s.service, s.recovered = s.previous.Submitted, s.previous.Recovered
	case s.current != nil && ref.ID == check.ServiceID:
		_, source := s.current.Owner()
		s.service, s.recovered = s.current.AsSubmitted().WithDefaults(), source == core.GatewaySource
	default:
		return &refusal{http.StatusNotFound, `ServiceID "` + check.ServiceID + `" does not exist`}
	}
	s.service.Checks = s.sent
	return c.submit(s)
}

func (s *submission) addToSidecar(check core.Check) {
	sidecar := withoutCheck(*s.previous.Submitted.Sidecar(), check.ID)
	sidecar.Checks = append(sidecar.Checks, check)
	s.service, s.sent = s.previous.Submitted.WithSidecar(&sidecar), nil
	s.service.Checks = nil // addEarlierChecks knows which are still there
	for i, e := range s.extras {
		s.extras[i].Path = slices.Concat([]string{"Connect", "SidecarService"}, e.Path)
	}
}

// lookUp reads the service with the caller's token.
func (c *call) lookUp(s *submission, ref core.Ref) error {
	if err := (core.Service{ID: ref.ID, Name: "any"}).Validate(); err != nil {
		return refuse(http.StatusBadRequest, "%s", err)
	}
	listing, err := c.agent.reader.Get(c.ctx, c.scope(ref))
	if err != nil {
		return err
	}
	if len(listing.Services) > 0 {
		s.current, s.checks = &listing.Services[0], slices.DeleteFunc(listing.Checks, func(c core.CheckState) bool { return isMaintenance(c.ID) })
	}
	if r := c.records.get(ref.ID); s.current != nil || r.isHeld() {
		s.previous = r // otherwise the agent has lost the service, and its checks
	}
	return nil
}

// addEarlierChecks adds the checks that outlive this call.
func (s *submission) addEarlierChecks() {
	if s.replace {
		return
	}
	var known []core.Check
	if r := s.previous; r != nil {
		known = r.Admitted.Checks
		for _, c := range r.Submitted.Checks {
			if !hasCheck(s.service.Checks, c.ID) && (s.agentHas(c.ID) || r.isLocal(c.ID)) {
				s.service.Checks = append(slices.Clip(s.service.Checks), c)
			}
		}
		for _, e := range r.Extras {
			if ofCheck := len(e.Path) == 2 && e.Path[0] == "Checks"; ofCheck && !hasCheck(s.sent, e.Path[1]) || !ofCheck && s.checkOnly {
				s.extras = append(s.extras, e)
			}
		}
	}
	for _, c := range s.checks {
		if !hasCheck(s.service.Checks, c.ID) && !hasCheck(known, c.ID) {
			s.service.Checks = append(slices.Clip(s.service.Checks), standIn(c.ID, c.Name))
		}
	}
}

// unknownDefinition is the notes of a check that hooks see in place of one whose
// definition the gateway never saw. Such a check is never sent to the agent.
const unknownDefinition = "registrar: definition unknown"

func standIn(id, name string) core.Check {
	return core.Check{ID: id, Name: name, Type: core.CheckTTL, TTL: "1m", Notes: unknownDefinition}
}

func refuseStandIns(sent ...core.Check) error {
	if slices.ContainsFunc(sent, func(c core.Check) bool { return c.Notes == unknownDefinition }) {
		return fmt.Errorf("the notes %q are reserved", unknownDefinition)
	}
	return nil
}

// isStandIn goes by the submitted service, since hooks may edit the notes and clients cannot send them.
func isStandIn(submitted core.Service, checkID string) bool {
	return slices.ContainsFunc(submitted.Checks, func(c core.Check) bool { return c.ID == checkID && c.Notes == unknownDefinition })
}

func isMaintenance(checkID string) bool { return strings.HasPrefix(checkID, "_service_maintenance:") }
