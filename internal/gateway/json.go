package gateway

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// object is JSON whose shape is not all known, with numbers kept as written.
type object = map[string]any

func (c *call) body(limit int) (any, error) {
	data, err := io.ReadAll(io.LimitReader(c.r.Body, int64(limit)+1))
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "reading the body: %s", err)
	} else if len(data) > limit {
		return nil, refuse(http.StatusRequestEntityTooLarge, "the body is larger than the limit of %d bytes", limit)
	}
	value, err := parseJSON(data, c.Limits.Nesting)
	return value, badRequest(err)
}

func badRequest(err error) error {
	if err == nil {
		return nil
	}
	return refuse(http.StatusBadRequest, "Request decode failed: %s", err)
}

// parseJSON refuses what Consul would read in a way of its own: a repeated key,
// and anything after the first value.
func parseJSON(data []byte, depth int) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	value, err := parseValue(decoder, depth)
	if _, rest := decoder.Token(); err == nil && !errors.Is(rest, io.EOF) {
		err = errors.New("more follows the first JSON value")
	}
	return value, err
}

func parseValue(decoder *json.Decoder, depth int) (any, error) {
	token, err := decoder.Token()
	if _, opens := token.(json.Delim); err != nil || !opens {
		return token, err
	} else if depth == 0 {
		return nil, errors.New("it is nested deeper than the limit (limits.nesting)")
	}
	members, items := object{}, []any{}
	for decoder.More() {
		var key json.Token
		if token == json.Delim('{') {
			if key, err = decoder.Token(); err != nil {
				return nil, err
			}
		}
		value, err := parseValue(decoder, depth-1)
		name, isMember := key.(string)
		if _, repeated := members[name]; err != nil {
			return nil, err
		} else if repeated {
			return nil, fmt.Errorf("the key %q is repeated", name)
		} else if isMember {
			members[name] = value
		} else {
			items = append(items, value)
		}
	}
	if _, err = decoder.Token(); token == json.Delim('{') {
		return members, err
	}
	return items, err
}

// sameKey is wider than Consul's matching, which ignores case and knows some
// snake_case. So no spelling that Consul would read as a field escapes as unknown.
func sameKey(key, field string) bool {
	return strings.EqualFold(strings.ReplaceAll(key, "_", ""), field)
}

// take removes and returns the member of o with any of some names, however it is spelt.
func take(o object, names ...string) (value any, err error) {
	var found string
	for key, member := range o {
		for _, name := range names {
			if !sameKey(key, name) {
				continue
			} else if found != "" {
				return nil, fmt.Errorf("%q and %q are the same key", min(found, key), max(found, key))
			}
			found, value = key, member
			delete(o, key)
		}
	}
	return value, nil
}

func asObject(value any, what string) (object, error) {
	o, ok := value.(object)
	if !ok {
		return nil, fmt.Errorf("%s must be an object", what)
	}
	return o, nil
}

func (c *call) reply(value any) error {
	c.w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(c.w).Encode(value) // the client has gone
	return nil
}
