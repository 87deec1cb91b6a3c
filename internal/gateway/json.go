package gateway

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/policy-registrar/registrar/internal/consulwire"
)

type object = consulwire.Object

func (c *call) rawBody(limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(c.r.Body, int64(limit)+1))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "reading the body: %s", err)
	} else if len(data) > limit {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is larger than the limit of %d bytes", limit)
	}
	return data, nil
}

func (c *call) body(limit int) (*consulwire.Node, error) {
	data, err := c.rawBody(limit)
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
