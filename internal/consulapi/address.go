package consulapi

import (
	"cmp"
	"errors"
	"net/url"
	"strings"
)

const (
	// DefaultAddress is where an agent listens unless told otherwise.
	DefaultAddress = "127.0.0.1:8500"
	// SocketScheme starts the address of a unix socket.
	SocketScheme = "unix://"
)

// BaseURL returns what comes before "/v1/" for an agent's address. https counts if the address has no scheme.
func BaseURL(address string, https bool) (*url.URL, error) {
	address = cmp.Or(address, DefaultAddress)
	if strings.HasPrefix(address, SocketScheme) {
		return &url.URL{Scheme: "http", Host: "localhost"}, nil
	}
	if !strings.Contains(address, "://") {
		address = map[bool]string{false: "http://", true: "https://"}[https] + address
	}
	base, err := url.Parse(strings.TrimSuffix(address, "/"))
	isHTTP := err == nil && (base.Scheme == "http" || base.Scheme == "https")
	if !isHTTP || base.Host == "" || base.RawQuery != "" || base.User != nil {
		return nil, errors.New("the Consul address must be host:port, http://host:port, https://host:port or unix://path")
	}
	return base, nil
}
