package redact

import "regexp"

// contentName is that of a label whose value is a command, a request or a part of one.
var contentName = regexp.MustCompile(`(?i)header|body|script|cmd|command|args|cookie|dsn`)

// Label returns the value of a label of unknown meaning, such as a container's. It is hidden if the name suggests a secret.
func (s *Secrets) Label(name, value string) string {
	if value != "" && (credentialName.MatchString(name) || contentName.MatchString(name)) {
		return Placeholder
	}
	return s.Hide(value)
}
