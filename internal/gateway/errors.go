package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/gateway/proxy"
)

// refusal is an error with the status that the client gets: the gateway's own, or the agent's.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

// Unwrap lets the typed client, and whoever asks it, see the status.
func (r *refusal) Unwrap() error { return &consulapi.Error{Status: r.status, Text: r.text} }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, "registrar: " + fmt.Sprintf(format, args...)}
}

// answerIn returns the status and the text in an error, or nil if it has none.
func answerIn(err error) *refusal {
	if answer, ok := errors.AsType[*consulapi.Error](err); ok {
		return &refusal{answer.Status, answer.Text}
	}
	return nil
}

func isForbidden(err error) bool { return consulapi.Status(err) == http.StatusForbidden }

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
