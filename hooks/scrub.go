package hooks

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// minSecretLength keeps a header such as "X-Probe: 1" from blanking every 1 in a message.
const minSecretLength = 5

// scrubber returns a function that hides the secrets of the checks of s in what
// hooks say, since a hook may quote a whole check.
func scrubber(s core.Service) func(string) string {
	checks := s.Checks
	if sidecar := s.Sidecar(); sidecar != nil {
		checks = slices.Concat(checks, sidecar.Checks)
	}
	var secrets []string
	for _, c := range checks {
		for _, values := range c.Header {
			secrets = append(secrets, values...)
		}
		if u, err := url.Parse(c.HTTP); err == nil && u.User != nil {
			password, _ := u.User.Password()
			secrets = append(secrets, password, url.QueryEscape(password))
		}
	}
	secrets = slices.DeleteFunc(secrets, func(secret string) bool { return len(secret) < minSecretLength })
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	return func(text string) string {
		for _, secret := range secrets {
			text = strings.ReplaceAll(text, secret, "<redacted>")
		}
		return text
	}
}

// Redact hides the secrets of the service's checks in text that a hook wants to log.
func (in *Input) Redact(text string) string { return scrubber(in.Service)(text) }
