package model

import (
	"strings"

	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Sealed is [Service.Redacted] for a file that is read back. Each body and argument leaves a digest, so that
// [Unsealed] can put it back when it is offered again. Sealing twice changes nothing.
func Sealed(s Service) Service {
	return redactor{content: sealOf}.service(s)
}

func sealOf(text string) string {
	if strings.HasPrefix(text, redact.Placeholder) {
		return text
	}
	return redact.Placeholder + marks.Digest(text)
}

// Unsealed gives a sealed service back the bodies and arguments that others have too. The rest become placeholders.
func Unsealed(s Service, others ...Service) Service {
	if !HasHiddenContent(s) {
		return s
	}
	texts := map[string]string{}
	learn := redactor{content: func(text string) string {
		texts[sealOf(text)] = text
		return text
	}}
	for _, other := range others {
		learn.service(other)
	}
	return redactor{content: func(seal string) string {
		if text, isOffered := texts[seal]; isOffered {
			return text
		}
		return redact.Placeholder
	}}.service(s)
}

// HasHiddenContent reports whether a check has lost a body or an argument to [Service.Redacted] or [Sealed].
func HasHiddenContent(s Service) bool {
	for _, c := range s.AllChecks() {
		for _, text := range append([]string{c.Body}, c.Args...) {
			if strings.HasPrefix(text, redact.Placeholder) {
				return true
			}
		}
	}
	return false
}
