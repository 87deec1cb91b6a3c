package model

import (
	"fmt"
	"io"

	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Secret is a token. It prints and marshals as a placeholder; convert it to a
// string to use it.
type Secret string

// Format implements fmt.Formatter.
func (s Secret) Format(f fmt.State, _ rune) {
	if s != "" {
		_, _ = io.WriteString(f, redact.Placeholder)
	}
}

// MarshalText implements encoding.TextMarshaler.
func (s Secret) MarshalText() ([]byte, error) { return fmt.Append(nil, s), nil }

// WithoutTokens returns s without its token and that of its sidecar.
func (s Service) WithoutTokens() Service {
	s.Token = ""
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(sidecar.WithoutTokens()))
	}
	return s
}
