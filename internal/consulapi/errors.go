package consulapi

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// ErrUnlikeConsul is for a 200 whose body Consul would not have sent.
var ErrUnlikeConsul = errors.New("the agent did not answer as Consul does")

// Error is an answer of the agent other than success.
type Error struct {
	Status int
	Text   string
}

func (e *Error) Error() string {
	return fmt.Sprintf("Consul answered %d: %s", e.Status, redact.Text(e.Text))
}

// Is counts a 4xx as [model.ErrRefused]. A 5xx may have been applied in part. A rate limit is no refusal
// either: it says nothing of the call, so nobody may give up for it or look for the fault in more calls.
func (e *Error) Is(target error) bool {
	return target == model.ErrRefused && e.Status < http.StatusInternalServerError && e.Status != http.StatusTooManyRequests
}

// Status returns the status of the [Error] in err, or 0 if the agent has not answered.
func Status(err error) int {
	if answer, ok := errors.AsType[*Error](err); ok {
		return answer.Status
	}
	return 0
}

// Says reports whether err is an answer with a status, and with some words in its text.
func Says(err error, status int, words string) bool {
	answer, ok := errors.AsType[*Error](err)
	return ok && answer.Status == status && strings.Contains(answer.Text, words)
}

// ACLsOff reports whether err says that the agent has no ACLs. The 401 of a proxy in front of it does not.
func ACLsOff(err error) bool { return Says(err, http.StatusUnauthorized, "ACL support disabled") }
