package model

import (
	"context"
	"time"
)

// An Admitter judges services. It must be safe for concurrent use, and give the
// same decision for the same request until that decision expires.
type Admitter interface {
	Admit(ctx context.Context, req Request) Decision
}

// Request is a submitted service and its circumstances.
type Request struct {
	Service     Service
	Source      RequestSource
	Environment Environment
}

// RequestSource says where a submitted service came from.
type RequestSource struct {
	Kind       string         `json:"kind"`
	Name       string         `json:"name"`
	Origin     string         `json:"origin"`
	Attributes map[string]any `json:"attributes"`
}

// Environment is what is known about the place where a service will be registered.
type Environment struct {
	Node Node
	// ConsulVersion is three numbers, or empty while it has never been learnt.
	ConsulVersion string
}

// Node is the Consul node that services are registered on.
type Node struct {
	Name       string            `json:"name"`
	Datacenter string            `json:"datacenter"`
	Meta       map[string]string `json:"meta"`
}

// Verdict is the outcome of admission.
type Verdict string

// An error is neither an allow nor a reason to remove anything.
const (
	Allow Verdict = "allow"
	Deny  Verdict = "deny"
	Error Verdict = "error"
)

// Decision is an admitter's answer.
type Decision struct {
	ID      string  `json:"id"`
	Origin  string  `json:"origin"`
	Verdict Verdict `json:"verdict"`
	// Service is the service after all edits. Only an allowed one is registered.
	// Show it to people through [Service.Redacted].
	Service        Service         `json:"service"`
	Denials        []Message       `json:"denials"`
	Warnings       []Message       `json:"warnings"`
	RejectedChecks []RejectedCheck `json:"rejected_checks"`
	Changes        []Change        `json:"changes"`
	// Errors are the causes of an [Error] verdict.
	Errors []Message `json:"errors,omitempty"`
	// DryRun is what hooks that are being tried out would have done.
	DryRun []Message `json:"dry_run,omitempty"`
	// Exemptions name the hooks that were skipped, with the reasons.
	Exemptions []Message `json:"exemptions,omitempty"`
	// Hooks is a digest of the hooks that were in force.
	Hooks string `json:"-"`
	// Expires is when the request must be judged again, or zero for never.
	Expires time.Time `json:"-"`
}

// Message is something that a hook said. Hook is empty for registrar's own validation.
type Message struct {
	Hook    string `json:"hook"`
	Message string `json:"message"`
}

// String formats m as "hook: message".
func (m Message) String() string {
	if m.Hook == "" {
		return m.Message
	}
	return m.Hook + ": " + m.Message
}

// RejectedCheck is a check that a hook had left out of its service.
type RejectedCheck struct {
	Hook   string `json:"hook"`
	ID     string `json:"id"`
	Reason string `json:"reason"`
}

// Reason is one line on why the service was not allowed, or empty if it was.
func (d Decision) Reason() string {
	var reason string
	for _, messages := range [][]Message{d.Errors, d.Denials} {
		for _, m := range messages {
			if reason != "" {
				reason += "; "
			}
			reason += m.String()
		}
	}
	return reason
}
