package modern

import (
	"net/http"
	"regexp"
	"strings"
)

// rewordings turn the real agent's refusals into those of a recent one.
var rewordings = []struct {
	old    *regexp.Regexp
	recent string
}{
	{regexp.MustCompile(`^Bad request: `), ""},
	{regexp.MustCompile(`^\d+ errors? occurred:`), "Validation failed: $0"},
	{regexp.MustCompile(`Script, HTTP, or TCP checks`), "Script, HTTP, H2PING, TCP, UDP or OSService checks"},
	{regexp.MustCompile(`Port must be set for a Connect proxy`), "Port or SocketPath must be set for a connect-proxy"},
	{regexp.MustCompile(`for a Mesh Gateway`), "for a mesh-gateway"},
	{regexp.MustCompile(`invalid duration (\w+)$`), `invalid duration "$1"`},
	{regexp.MustCompile(`Namespaces is a`), "Namespaces are a"},
	{regexp.MustCompile(`^Unknown service '`), "Unknown service ID '"},
	{regexp.MustCompile(`' for check '`), "' for check ID '"},
	{regexp.MustCompile(`^invalid session`), "raft apply failed: $0"},
}

// failure words a refusal of the real agent as a recent one does.
func (c *call) failure(resp *http.Response, text string) *answer {
	if c.onFailure != nil && resp.StatusCode != http.StatusBadRequest { // a malformed call is refused before all else
		if own := c.onFailure(text); own != nil {
			return own
		}
	}
	switch {
	case resp.StatusCode == http.StatusNotFound && text == "" && resp.Header.Get("X-Consul-Index") == "":
		text = "Invalid URL path: not a recognized HTTP API endpoint\n"
	case c.path == "acl/token/self" && text == "ACL not found":
		text = "token does not exist: " + text
	}
	for _, r := range rewordings {
		text = r.old.ReplaceAllString(text, r.recent)
	}
	return &answer{resp.StatusCode, []byte(c.withLackingToken(text))}
}

// withLackingToken ends a denial with its reason. A recent agent also names the token and the right, which the real one does not tell.
func (c *call) withLackingToken(text string) string {
	switch {
	case !strings.HasSuffix(text, "Permission denied"):
		return text
	case c.token == "":
		return text + ": anonymous token lacks permission"
	}
	return text + ": token with AccessorID '' lacks permission"
}
