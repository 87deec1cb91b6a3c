package hooks

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// expiryNotice is how long before its end an exemption starts to warn.
const expiryNotice = 14 * 24 * time.Hour

// Exemption lets some services skip one hook, in both phases.
type Exemption struct {
	Hook string
	// Services are patterns for the submitted name, in which * matches any text
	// and ? any one character. A sidecar shares its parent's exemptions.
	Services []string
	Reason   string
	// Expires is when the exemption ends, or zero for never.
	Expires time.Time
}

type exemption struct {
	Exemption
	names *regexp.Regexp
}

func compileExemption(e Exemption) (exemption, error) {
	if len(e.Services) == 0 || strings.TrimSpace(e.Reason) == "" {
		return exemption{}, errors.New("it needs services and a reason")
	}
	wildcards := strings.NewReplacer(`\*`, ".*", `\?`, ".")
	var patterns []string
	for _, name := range e.Services {
		patterns = append(patterns, wildcards.Replace(regexp.QuoteMeta(name)))
	}
	names, err := regexp.Compile("^(?:" + strings.Join(patterns, "|") + ")$")
	return exemption{Exemption: e, names: names}, err
}

// exemptionFor returns the longest-lived exemption of a service from a hook.
func (c *Chain) exemptionFor(hook, service string, now time.Time) (found Exemption, ok bool) {
	for _, e := range c.exemptions {
		if e.Hook != hook || !e.names.MatchString(service) {
			continue
		}
		if e.Expires.IsZero() {
			return e.Exemption, true
		}
		if e.Expires.After(now) && e.Expires.After(found.Expires) {
			found, ok = e.Exemption, true
		}
	}
	return found, ok
}

// notice returns a warning if the end is near, and when that answer next changes.
func (e Exemption) notice(now time.Time) (warning string, until time.Time) {
	if e.Expires.IsZero() {
		return "", time.Time{}
	}
	if warnAt := e.Expires.Add(-expiryNotice); now.Before(warnAt) {
		return "", warnAt
	}
	return fmt.Sprintf("its exemption (%s) expires at %s", e.Reason, e.Expires.UTC().Format(time.RFC3339)), e.Expires
}
