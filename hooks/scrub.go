package hooks

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/policy-registrar/registrar/core"
)

// minSecretLength keeps a header such as "X-Probe: 1" from blanking every 1 in a message.
const minSecretLength = 5

// secrets are the texts to hide in what hooks say. A hook may quote a whole check.
type secrets struct {
	texts map[string]bool
	// lengths has the lengths of the texts by their first minSecretLength bytes, so that
	// hiding takes one pass however many there are.
	lengths map[string][]int
}

// learn adds the header values and URL passwords of the checks of service.
func (s *secrets) learn(service core.Service) {
	for _, c := range service.AllChecks() {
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
}

// add takes a secret as it is, and as Go and JSON would quote it.
func (s *secrets) add(secret string) {
	if len(secret) < minSecretLength {
		return
	}
	if s.texts == nil {
		s.texts, s.lengths = map[string]bool{}, map[string][]int{}
	}
	asJSON, _ := json.Marshal(secret) // any string marshals
	asGo := strconv.Quote(secret)
	for _, text := range []string{secret, string(asJSON[1 : len(asJSON)-1]), asGo[1 : len(asGo)-1]} {
		s.texts[text] = true
		if start := text[:minSecretLength]; !slices.Contains(s.lengths[start], len(text)) {
			s.lengths[start] = append(s.lengths[start], len(text))
		}
	}
}

// hide replaces each secret in text. Secrets that overlap are replaced as one.
func (s *secrets) hide(text string) string {
	if len(s.texts) == 0 {
		return text
	}
	var shown strings.Builder
	done := 0 // text[:done] is shown or hidden
	for i := 0; i+minSecretLength <= len(text); i++ {
		for _, length := range s.lengths[text[i:i+minSecretLength]] {
			end := i + length
			if end <= done || end > len(text) || !s.texts[text[i:end]] {
				continue
			}
			if i >= done {
				shown.WriteString(text[done:i] + "<redacted>")
			}
			done = end
		}
	}
	return shown.String() + text[done:]
}

// Redact hides the secrets of the service's checks in text that a hook wants to log.
func (in *Input) Redact(text string) string {
	var s secrets
	s.learn(in.Service)
	return s.hide(text)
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
	return shown
}
