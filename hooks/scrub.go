package hooks

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// minSecretLength keeps a header such as "X-Probe: 1" from blanking every 1 in a message.
const minSecretLength = 5

// secrets are the texts to hide in what hooks say, longest first. A hook may
// quote a whole check.
type secrets []string

// learn adds the header values and URL passwords of the checks of service.
func (s *secrets) learn(service core.Service) {
	for _, c := range service.Checks {
		for _, values := range c.Header {
			for _, value := range values {
				_, credentials, _ := strings.Cut(value, " ") // as in "Bearer …"
				s.add(value)
				s.add(credentials)
			}
		}
		if u, err := url.Parse(c.HTTP); err == nil && u.User != nil {
			password, _ := u.User.Password()
			_, written, _ := strings.Cut(u.User.String(), ":")
			s.add(password)
			s.add(written)
			s.add(url.QueryEscape(password))
		}
	}
	if sidecar := service.Sidecar(); sidecar != nil {
		s.learn(*sidecar)
	}
}

// add takes a secret as it is, and as Go and JSON would quote it.
func (s *secrets) add(secret string) {
	if len(secret) < minSecretLength || slices.Contains(*s, secret) {
		return
	}
	asJSON, _ := json.Marshal(secret) // any string marshals
	asGo := strconv.Quote(secret)
	*s = append(*s, secret, string(asJSON[1:len(asJSON)-1]), asGo[1:len(asGo)-1])
	slices.SortFunc(*s, func(a, b string) int { return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a, b)) })
	*s = slices.Compact(*s)
}

func (s *secrets) hide(text string) string {
	for _, secret := range *s {
		text = strings.ReplaceAll(text, secret, "<redacted>")
	}
	return text
}

// Redact hides the secrets of the service's checks in text that a hook wants to log.
func (in *Input) Redact(text string) string {
	var s secrets
	s.learn(in.Service)
	return s.hide(text)
}

func (a *admission) scrub(text string) string { return a.secrets.hide(text) }

func (a *admission) scrubAll(messages []string) []string {
	var scrubbed []string
	for _, m := range messages {
		scrubbed = append(scrubbed, a.scrub(m))
	}
	return scrubbed
}
