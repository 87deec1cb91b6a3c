package model

import (
	"context"
	"slices"
	"strings"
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
	// GuessedChecks is the number of checks whose definitions are guesses. Only an audit
	// sets it, since the catalog shows that a check exists and not how it is defined.
	GuessedChecks int
	// Registered is a version that stands, as it was admitted, or nil. It is the first precedent.
	Registered *Request `json:",omitempty"`
	// Precedents are asked in order, and only for as long as the mode ratchet would refuse the service.
	Precedents []PrecedentFinder `json:"-"`
	// Tolerated are warnings of a recorded decision. The mode ratchet tolerates again what they say that it did.
	Tolerated []Message `json:"-"`
	// ListsWaived has every hook asked, so that the decision lists all that exemptions hide.
	ListsWaived bool `json:"-"`
	// CountsViolations has each message and rejected check say how it is [Counted].
	CountsViolations bool `json:"-"`
	// Caller and Previous are set only at the gateway. Previous is whatever is registered
	// under the service's ID, by anyone. Hooks see it only when they validate.
	Caller   *Caller  `json:",omitempty"`
	Previous *Service `json:",omitempty"`
	// PreviousAtSidecar is a service of its own that has the ID of the submitted sidecar. Hooks see it as the sidecar's Previous.
	PreviousAtSidecar *Service `json:",omitempty"`
	// Live is set only for the canary form of a Nomad job's service, to the admitted form that it will run beside.
	Live *Service `json:",omitempty"`
	// Probes are the last results for the service. Hooks see them only when they mutate.
	Probes ProbeResults `json:"-"`
	// Earlier is for an [Editor]: a decision on the same request with other Probes, which may spare it work.
	Earlier *Decision `json:"-"`
	// Unjudged is for a [Claimer], and set if the registered service has passed no hook.
	// It then also claims what it would once hooks had edited it.
	Unjudged bool `json:"-"`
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
	// Namespace and Partition are where a service goes that names none. They are empty for a registry without them.
	Namespace, Partition string `json:",omitempty"`
	// Agentless is set for a [Catalog].
	Agentless bool `json:",omitempty"`
	// ESM is set by a [Catalog] whose checks consul-esm runs, from their definitions in the catalog.
	ESM bool `json:",omitempty"`
	// Refusal is set if the agent has never described itself and now refuses to, and says why. See [UnreadIn].
	Refusal string `json:",omitempty"`
}

// Node is the Consul node that services are registered on.
type Node struct {
	Name       string            `json:"name"`
	Datacenter string            `json:"datacenter"`
	Meta       map[string]string `json:"meta"`
	// Address is where a service without an address of its own is reached. It is empty if it is not known.
	Address string `json:"address"`
	// TaggedAddresses are set only where a client may have chosen them: in a write to the catalog, and for a service
	// without an agent. DNS answers with lan_ipv4 or lan_ipv6 in place of Address.
	TaggedAddresses map[string]string `json:"tagged_addresses,omitempty"`
	// Initial is for [Entry.Node], and counts only while the catalog has neither an address nor meta for the node.
	Initial *Node `json:"-"`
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
	ID string `json:"id"`
	// Node is set for a service of a [Catalog].
	Node    string  `json:"node,omitempty"`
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
	// Exemptions name the hooks that the service is exempt from, with the reasons.
	Exemptions []Message `json:"exemptions,omitempty"`
	// Claims are the keys that hooks want for the service. A door fills in who else holds them, and denies for those that are lost.
	Claims []Claim `json:"claims,omitempty"`
	// Result is set by a door that reports a decision only once it has acted on it.
	Result *Result `json:"result,omitempty"`
	// Hooks is a digest of the hooks that were in force.
	Hooks string `json:"-"`
	// Release is the digest of the fleet's release among them, or empty.
	Release string `json:"-"`
	// Request is what was judged, without precedents. The engine and the gateway set it. It is not redacted.
	Request *Request `json:"-"`
	// LabelNames are the labels of a container that those hooks are known to read. The list is sorted, and shared among decisions.
	LabelNames []string `json:"-"`
	// Expires is when the request must be judged again, or zero for never.
	Expires time.Time `json:"-"`
	// Violations are the denials and rejected checks of every hook, whatever its mode made of them. Firm denials are none.
	Violations []Violation `json:"-"`
	// Probing is nil unless a probe covers the service, and hooks allow the service without any result.
	Probing *Probing `json:"-"`
	// IsCovered is set if a probe covers the service, whether or not hooks allow it.
	IsCovered bool `json:"-"`
	// Waived is what exemptions have hidden. It is complete only for a request that sets ListsWaived.
	Waived []Waiver `json:"-"`
}

// Result is what became of a decision.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason,omitempty"`
}

// Outcome says whether Consul has a service as it was decided.
type Outcome string

// The outcomes. A held service was not written, though its client was told 200.
const (
	Written      Outcome = "written"
	NotWritten   Outcome = "not written"
	MaybeWritten Outcome = "unknown"
	Held         Outcome = "held"
)

// Message is something that a hook said. Hook is empty for registrar's own validation.
type Message struct {
	Hook    string `json:"hook"`
	Message string `json:"message"`
	// Sidecar is set if it is about the service's sidecar.
	Sidecar bool `json:"sidecar,omitempty"`
	// Basis is stated only for a request with guessed checks.
	Basis Basis `json:"-"`
	// Counted is set only for a request that counts violations.
	Counted Counted `json:"-"`
}

// Counted says which violation a message reports, whatever the hook's mode has made of it. It is zero for any other message.
type Counted struct {
	// As is the same for all instances of a service that have the violation.
	As string
	// InBaseline is set if the baseline has it, whether or not the hook's mode tolerates it for that.
	InBaseline bool
}

// Basis says whether a message rests on the guessed definition of a check.
type Basis int

// The bases. A hook that cannot tell leaves it unstated.
const (
	BasisUnstated Basis = iota
	BasisFact
	BasisGuess
)

const sidecarLabel = "sidecar_service: "

// InSidecar returns what was said of a sidecar as its parent's decision has it.
func (m Message) InSidecar() Message {
	m.Sidecar, m.Message = true, sidecarLabel+m.Message
	return m
}

// Relative returns m as it was said of its own subject. It undoes [Message.InSidecar].
func (m Message) Relative() Message {
	if m.Sidecar {
		m.Sidecar, m.Message = false, strings.TrimPrefix(m.Message, sidecarLabel)
	}
	return m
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
	// Sidecar is set if the check is one of the service's sidecar.
	Sidecar bool `json:"sidecar,omitempty"`
	// Counted is as in [Message].
	Counted Counted `json:"-"`
}

// Reason is one line on why the service was not allowed, or empty if it was.
func (d Decision) Reason() string {
	var reasons []string
	for _, m := range slices.Concat(d.Errors, d.Denials) {
		reasons = append(reasons, m.String())
	}
	return strings.Join(reasons, "; ")
}
