package gateway

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

type object = consulwire.Object

func (c *call) rawBody(limit int) ([]byte, error) {
	// Told by its own writer, the server lingers before it hangs up. Otherwise the reset can overtake the refusal.
	w := c.w
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		w = wrapper.Unwrap()
	}
	data, err := io.ReadAll(http.MaxBytesReader(w, c.r.Body, int64(limit)))
	if _, isTooLarge := errors.AsType[*http.MaxBytesError](err); isTooLarge {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is larger than the limit of %d bytes", limit)
	} else if err != nil {
		return nil, refuse(http.StatusBadRequest, "reading the body: %s", err)
	}
	return data, nil
}

func (c *call) body() (*consulwire.Node, error) {
	data, err := c.rawBody(c.Limits.Bytes)
	if err != nil {
		return nil, err
	}
	body, err := consulwire.ParseBody(data, c.Limits.Nesting)
	return body, badRequest(err)
}

func badRequest(err error) error {
	if err == nil {
		return nil
	}
	return refuse(http.StatusBadRequest, "Request decode failed: %s", err)
}

func (c *call) reply(value any) error {
	c.w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(c.w).Encode(value) // the client has gone
	return nil
}
