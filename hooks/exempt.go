package hooks

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// expiryNotice is how long before its end an exemption starts to warn.
const expiryNotice = 14 * 24 * time.Hour

// Exemption waives what one hook says of some services. It never waives a claim or a firm denial.
type Exemption struct {
	Hook string
	// Services are patterns for the submitted name, in which * matches any text
	// and ? any one character. A sidecar shares its parent's exemptions.
	Services []string
	// Messages are such patterns for what is waived: a denial, a warning, or the reason for a rejected check.
	// Without any, all is waived, the hook's errors too, and it makes no edits.
	Messages []string
	Reason   string
	// Expires is when the exemption ends, or zero for never.
	Expires time.Time
}

type exemption struct {
	Exemption
	// messages is nil if all are waived.
	names, messages *regexp.Regexp
}

func compileExemption(e Exemption) (exemption, error) {
	if len(e.Services) == 0 || strings.TrimSpace(e.Reason) == "" {
		return exemption{}, errors.New("it needs services and a reason")
	}
	names, namesErr := CompilePatterns(e.Services)
	messages, messagesErr := CompilePatterns(e.Messages)
	return exemption{Exemption: e, names: names, messages: messages}, cmp.Or(namesErr, messagesErr)
}

// CompilePatterns compiles the patterns of an [Exemption]. It returns nil for none.
func CompilePatterns(patterns []string) (compiled *regexp.Regexp, err error) {
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	var alternatives []string
	for _, pattern := range patterns {
		alternatives = append(alternatives, wildcards.Replace(regexp.QuoteMeta(pattern)))
	}
	if len(patterns) > 0 {
		compiled, err = regexp.Compile("(?s)^(?:" + strings.Join(alternatives, "|") + ")$")
	}
	return compiled, err
}

// Exemptions returns all that the chain was given, those that have ended too.
func (c *Chain) Exemptions() (all []Exemption) {
	for _, e := range c.exemptions {
		all = append(all, e.Exemption)
	}
	return all
}

// exemptions are those of one service from one hook, the longest-lived first.
type exemptions []exemption

func (c *Chain) exemptionsFrom(hook, service string, now time.Time) (found exemptions) {
	for _, e := range c.exemptions {
		if e.Hook == hook && (e.Expires.IsZero() || e.Expires.After(now)) && e.names.MatchString(service) {
			found = append(found, e)
		}
	}
	never := now.AddDate(10_000, 0, 0)
	slices.SortStableFunc(found, func(a, b exemption) int { return cmp.Or(b.Expires, never).Compare(cmp.Or(a.Expires, never)) })
	return found
}

// whole returns the exemption that waives everything, or nil.
func (all exemptions) whole() *exemption {
	return all.first(func(e exemption) bool { return e.messages == nil })
}

// of returns the exemption that waives a message, or nil.
func (all exemptions) of(message string) *exemption {
	return all.first(func(e exemption) bool { return e.messages == nil || e.messages.MatchString(message) })
}

func (all exemptions) first(fits func(exemption) bool) *exemption {
	if i := slices.IndexFunc(all, fits); i >= 0 {
		return &all[i]
	}
	return nil
}

// chooseHooks leaves out the halves of hooks that could do nothing to a service that is exempt from them.
func (a *admission) chooseHooks(service string) {
	if len(a.chain.exemptions) == 0 {
		a.hooks = a.chain.hooks
		return
	}
	a.hooks, a.exempt = make([]Hook, 0, len(a.chain.hooks)), map[string]exemptions{}
	for _, h := range a.chain.hooks {
		found := a.chain.exemptionsFrom(h.Name, service, a.now)
		if len(found) > 0 {
			a.exempt[h.Name] = found
		}
		if e := found.whole(); e != nil {
			a.use(e)
			if !h.EditsExempt {
				h.Mutator = nil
			}
			if h.NeverClaims && !h.EditsExempt && !a.request.ListsWaived {
				h.Validator = nil
			}
		}
		a.hooks = append(a.hooks, h)
	}
}

// use puts an exemption in the decision, once, and warns if its end is near.
func (a *admission) use(e *exemption) {
	d, used := &a.decision, model.Message{Hook: e.Hook, Message: redact.Text(e.Reason)}
	if slices.Contains(d.Exemptions, used) {
		return
	}
	d.Exemptions = append(d.Exemptions, used)
	switch warnAt := e.Expires.Add(-expiryNotice); {
	case e.Expires.IsZero():
	case a.now.Before(warnAt):
		a.expireBy(warnAt)
	default:
		say(&d.Warnings, e.Hook, fmt.Sprintf("its exemption (%s) expires at %s", e.Reason, e.Expires.UTC().Format(time.RFC3339)))
		a.expireBy(e.Expires)
	}
}

// waive takes from a hook's answer what the service is exempt from. It leaves the hook's own lists as they are.
func (a *admission) waive(h Hook, s *subject, v Validation) Validation {
	all := a.exempt[h.Name]
	if len(all) == 0 {
		return v
	}
	isWaived := func(text, shown string) bool {
		e := cmp.Or(all.of(text), all.of(shown))
		if e != nil {
			a.use(e)
			waiver := model.Waiver{Hook: h.Name, Message: a.secrets.hide(shown), Reason: redact.Text(e.Reason), Expires: e.Expires, Sidecar: s.isSidecar}
			a.decision.Waived = append(a.decision.Waived, waiver)
		}
		return e != nil
	}
	v.Deny = slices.DeleteFunc(slices.Clone(v.Deny), func(text string) bool { return !v.Firm[text] && !v.Unwaivable[text] && isWaived(text, text) })
	v.Warn = slices.DeleteFunc(slices.Clone(v.Warn), func(text string) bool { return isWaived(text, text) })
	v.RejectChecks = slices.DeleteFunc(slices.Clone(v.RejectChecks), func(r Rejection) bool { return isWaived(r.Reason, r.asViolation()) })
	return v
}
