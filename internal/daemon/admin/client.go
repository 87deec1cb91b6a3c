package admin

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/replay"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

const clientTimeout = 15 * time.Second

// Client asks a running registrar.
type Client struct {
	// Address is host:port, a URL or unix://path. TLS is used if HTTPS is set or the URL says so.
	Address string
	HTTPS   bool
	TLS     *tls.Config
	Token   model.Secret
}

// Status returns every service, or if idOrName is set those that have it, with their detail.
func (c Client) Status(ctx context.Context, idOrName string) (status.Status, error) {
	if idOrName == "" {
		return c.ask(ctx, "")
	}
	return c.ask(ctx, "?id="+url.QueryEscape(idOrName))
}

// Details returns every service with its detail.
func (c Client) Details(ctx context.Context) (status.Status, error) { return c.ask(ctx, "?detail") }

// Decisions returns the last one on each service that has an ID or a name.
func (c Client) Decisions(ctx context.Context, idOrName string) ([]replay.Record, error) {
	var answer decisionList
	err := c.get(ctx, decisionsPath+"?id="+url.QueryEscape(idOrName), &answer, &answer.Format)
	if errors.Is(err, errNotAdmin) {
		err = fmt.Errorf("%w, or is that of an older release, which does not tell its decisions", err)
	}
	return answer.Decisions, err
}

func (c Client) ask(ctx context.Context, query string) (answer status.Status, err error) {
	err = c.get(ctx, statusPath+query, &answer, &answer.Format)
	return answer, err
}

var errNotAdmin = errors.New("is not a registrar's admin listener")

// get decodes into answer, whose field format shows that a registrar has answered.
func (c Client) get(ctx context.Context, path string, answer any, format *int) error {
	ctx, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	target, transport := c.route()
	target += path
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return errors.New("the admin address must be host:port, http://host:port, https://host:port or unix://path")
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+string(c.Token))
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("no registrar answers at %s: %w; start `registrar run`, or give its --admin-addr or --config", c.Address, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusBadRequest && req.URL.Scheme == "http" {
		return fmt.Errorf("%s seems to speak TLS; give --admin-ca-file, or an https:// address", c.Address)
	} else if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNotFound {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 200))
		return fmt.Errorf("%s answered %s: %q", c.Address, resp.Status, strings.TrimSpace(string(text)))
	}
	if json.NewDecoder(resp.Body).Decode(answer) != nil || *format == 0 {
		return fmt.Errorf("%s %w", c.Address, errNotAdmin)
	}
	return nil
}

func (c Client) route() (base string, _ *http.Transport) {
	transport := &http.Transport{TLSClientConfig: c.TLS, DisableKeepAlives: true}
	address := c.Address
	if socket, ok := strings.CutPrefix(address, listen.SocketScheme); ok {
		address, transport.DialContext = "localhost", func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	} else if strings.Contains(address, "://") {
		return strings.TrimSuffix(address, "/"), transport
	} else if host, port, err := net.SplitHostPort(address); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	if c.HTTPS {
		return "https://" + address, transport
	}
	return "http://" + address, transport
}
