package overview

import (
	"slices"

	"github.com/policy-registrar/registrar/internal/audit"
	"github.com/policy-registrar/registrar/internal/datacenter"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// Audit is the catalog as the coordinator has it, with what it has found there.
type Audit struct {
	// IsCoordinator is set while this member leads, even before its first audit.
	IsCoordinator bool
	// Judged is nil without an audit, and the same pointer until the catalog is judged again.
	Judged *audit.Judged
}

// Model is never changed once it is built, and all pages share it.
type Model struct {
	*datacenter.Datacenter
	*datacenter.Index
	overall datacenter.Overall
}

// Build gives some readings their model.
func Build(o Overview) Overview {
	facts := datacenter.FactsOf(o.Audit.Value.Judged)
	facts.Findings, facts.Exemptions, facts.Unseen = withoutSecrets(facts.Findings), slices.Clone(facts.Exemptions), o.unseen()
	for i := range facts.Exemptions {
		exemption := &facts.Exemptions[i]
		exemption.Reason, exemption.Hides = redact.Text(exemption.Reason), withoutSecrets(exemption.Hides)
	}
	if members := o.Members.Value; members != nil {
		facts.Fleet, facts.Refusals = &members.Status, members.Refusals
	}
	if o.Stale.Value != nil {
		facts.Stale = o.Stale.Value.Stale
	}
	d := datacenter.Build(facts)
	o.Model = &Model{d, d.Index(), d.Overall()}
	return o
}

func withoutSecrets(findings []audit.Finding) []audit.Finding {
	findings = slices.Clone(findings)
	for i := range findings {
		findings[i].Message, findings[i].CountsAs = redact.Text(findings[i].Message), redact.Text(findings[i].CountsAs)
	}
	return findings
}

func (o Overview) unseen() (sentences []string) {
	members := o.Members.Value
	if members == nil {
		return []string{"the fleet has not been read yet"}
	}
	if members.RefusalsTrouble != "" {
		sentences = append(sentences, members.RefusalsTrouble)
	}
	if members.IsPartial {
		sentences = append(sentences, `this is not the whole fleet: Consul leaves out the nodes that this member's token may not read, `+
			`and node_prefix "" { policy = "read" } would show them`)
	}
	switch {
	case !o.Audit.Value.IsCoordinator:
		sentences = append(sentences, "health, violations, stale instances and what bypasses policy are only on the coordinator's page")
	case o.Audit.Time.IsZero():
		sentences = append(sentences, "the catalog has not been audited yet")
	case o.Stale.Value == nil:
		sentences = append(sentences, "stale instances have not been read yet")
	}
	return sentences
}

// Sees reports whether there is anything to go by for a count. If not, its zero means nothing.
func (o Overview) Sees(trait datacenter.Trait) bool {
	switch trait {
	case datacenter.IsRefused, datacenter.IsFailing, datacenter.IsOutdated:
		members := o.Members.Value
		return members != nil && (members.RefusalsTrouble == "" || !members.IsPartial)
	case datacenter.IsStale:
		return o.Stale.Value != nil
	default:
		return !o.Audit.Time.IsZero()
	}
}

// hasFactsOf reports whether the model is what [Build] would make of some readings.
func (o Overview) hasFactsOf(now Overview) bool {
	return o.Model != nil && o.Members.Value == now.Members.Value && o.Stale.Value == now.Stale.Value && o.Audit.Value == now.Audit.Value
}
