package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/provider/consul"
)

// refusal is an error with the status that the client gets: the gateway's own, or the agent's.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, "registrar: " + fmt.Sprintf(format, args...)}
}

// answerIn returns the status and the text in an error, or nil if it has none.
func answerIn(err error) *refusal {
	if status, text, fromAgent := consul.Answer(err); fromAgent {
		return &refusal{status, text}
	}
	answer, _ := errors.AsType[*refusal](err)
	return answer
}

func isForbidden(err error) bool {
	answer := answerIn(err)
	return answer != nil && answer.status == http.StatusForbidden
}

// fail ends a call with an error. If the agent gave no answer, the client gets none either.
func (c *call) fail(err error) {
	answer := answerIn(err)
	switch {
	case answer != nil:
	case errors.Is(err, proxy.ErrNoAnswer), errors.Is(err, context.Canceled):
		panic(http.ErrAbortHandler) // which is how a handler closes its connection
	case errors.Is(err, proxy.ErrNoSlot):
		answer = &refusal{http.StatusTooManyRequests, "registrar: " + err.Error()}
	default:
		answer = &refusal{http.StatusInternalServerError, "registrar: " + err.Error()}
	}
	c.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	c.w.WriteHeader(answer.status)
	_, _ = io.WriteString(c.w, answer.text)
}
