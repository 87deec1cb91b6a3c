package modern

import (
	"net/http"
	"strings"
)

// ExhaustLimits has the servers turn every call away from now on, as request_limits does.
func (a *Agent) ExhaustLimits() { a.isLimited.Store(true) }

// rateLimit spares what the agent answers by itself.
func (c *call) rateLimit() *answer {
	switch {
	case !c.isLimited.Load() || strings.HasPrefix(c.path, "agent/") || strings.HasPrefix(c.path, "status/"):
		return nil
	case c.r.Method == http.MethodGet:
		return refusal(http.StatusTooManyRequests, "rate limit exceeded, try again later or against a different server")
	}
	return refusal(http.StatusServiceUnavailable, "rate limit exceeded for operation that can only be performed by the leader, try again later")
}
