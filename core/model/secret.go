package model

import (
	"fmt"
	"io"
	"net/url"
	"slices"
)

const redacted = "<redacted>"

// Secret is a token. It prints and marshals as a placeholder; convert it to a
// string to use it.
type Secret string

// Format implements fmt.Formatter.
func (s Secret) Format(f fmt.State, _ rune) {
	if s != "" {
		_, _ = io.WriteString(f, redacted)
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

// Redacted returns s fit to be shown to people: without its token, the values
// of check headers, or passwords in check URLs.
func (s Service) Redacted() Service {
	s.Token = ""
	s.Checks = slices.Clone(s.Checks)
	for i := range s.Checks {
		c := &s.Checks[i]
		c.HTTP = redactURL(c.HTTP)
		if len(c.Header) == 0 {
			continue
		}
		header := make(map[string][]string, len(c.Header))
		for name, values := range c.Header {
			header[name] = slices.Repeat([]string{redacted}, len(values))
		}
		c.Header = header
	}
	if sidecar := s.Sidecar(); sidecar != nil {
		return s.WithSidecar(new(sidecar.Redacted()))
	}
	return s
}

func redactURL(raw string) string {
	if u, err := url.Parse(raw); err == nil && u.User != nil {
		return u.Redacted()
	}
	return raw
}
