package hooks

import (
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// secrets are the texts to hide in what hooks say. A hook may quote a whole check, or any part of one.
type secrets struct {
	all, credentials redact.Secrets
	// unread services are searched only once there is something to show, which for most there never is.
	unread []model.Service
}

func (s *secrets) learn(service model.Service) { s.unread = append(s.unread, service) }

func (s *secrets) search() {
	for _, service := range s.unread {
		for _, secret := range service.Secrets() {
			s.all.AddInAnyCase(string(secret))
		}
		for _, secret := range model.CredentialsOf(service) {
			s.credentials.Add(string(secret)) // in its own case only, as stored violations are worded
		}
	}
	s.unread = nil
}

// hide returns a text fit to be shown.
func (s *secrets) hide(text string) string {
	s.search()
	return s.all.Hide(text)
}

// hideCredentials returns a text fit to be compared, and not to be shown. It stays the same when a
// password changes, and still tells one argument of a command from another.
func (s *secrets) hideCredentials(text string) string {
	s.search()
	return s.credentials.Hide(text)
}

// Redact hides the secrets of the service, of its previous version and of any URL in text that a hook wants to log.
// Unless an author has asked for the hook's output, it also hides what probes have answered.
func (in *Input) Redact(text string) string {
	known := in.Service.Secrets()
	if in.Previous != nil {
		known = append(known, in.Previous.Secrets()...)
	}
	if text = redact.Known(text, known); in.Print != nil {
		return text
	}
	return withoutOutput(text, in.Probes)
}

// hideOutput returns an error's text without what probes have answered. [Chain.Explain] shows it, to an author.
func (a *admission) hideOutput(text string) string {
	if a.tracing {
		return text
	}
	return withoutOutput(text, a.request.Probes)
}

func withoutOutput(text string, results model.ProbeResults) string {
	if len(results) == 0 {
		return text
	}
	var answers strings.Builder
	for _, result := range results {
		answers.WriteString(result.Output + "\n" + string(result.JSON) + "\n")
	}
	return redact.Echoes(text, answers.String())
}

func (s *secrets) hideAll(texts []string) (shown []string) {
	for _, text := range texts {
		shown = append(shown, s.hide(text))
	}
	return shown
}

func (s *secrets) hideIn(v Validation) Validation {
	shown := Validation{Deny: s.hideAll(v.Deny), Warn: s.hideAll(v.Warn)}
	for _, r := range v.RejectChecks {
		shown.RejectChecks = append(shown.RejectChecks, Rejection{ID: r.ID, Reason: s.hide(r.Reason)})
	}
	for _, c := range v.Claims {
		shown.Claims = append(shown.Claims, Claim{
			Key: claimText(c.Key), Holder: claimText(c.Holder), Partial: claimText(c.Partial), ImpliedBy: claimText(c.ImpliedBy),
		})
	}
	return shown
}
