package hookset

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/redact"
	"github.com/policy-registrar/registrar/policy"
)

const fetchTimeout = 15 * time.Second

type download struct {
	etag    string
	archive []byte
	// answered is when the server last sent a bundle, or said that it has no newer one.
	answered time.Time
}

func fetch(ctx context.Context, address string, h config.Hooks, known download) (download, error) {
	settings, limit := h.Bundles, cmp.Or(h.PolicySize, policy.DefaultMaxBytes)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || req.URL.Scheme != "https" {
		return known, errors.New("a remote policy path must be an https:// URL")
	}
	if known.etag != "" {
		req.Header.Set("If-None-Match", known.etag)
	}
	if token, err := credential.ReadToken(settings.TokenFile); err != nil {
		return known, err
	} else if token != "" {
		req.Header.Set("Authorization", "Bearer "+string(token))
	}
	client, err := httpsClient(settings.CAFile)
	if err != nil {
		return known, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return known, errors.New(redact.About(address, errors.Unwrap(err).Error())) // the wrapper quotes the whole URL
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusNotModified && known.etag != "" {
		return known, nil
	} else if resp.StatusCode != http.StatusOK {
		return known, fmt.Errorf("the server answered %s", redact.HTTPStatus(resp.StatusCode))
	}
	archive, err := io.ReadAll(io.LimitReader(resp.Body, limit+1))
	if int64(len(archive)) > limit {
		err = fmt.Errorf("it is larger than the limit (limits.policy_size) of %d bytes", limit)
	}
	return download{etag: resp.Header.Get("ETag"), archive: archive}, err
}

func httpsClient(caFile string) (*http.Client, error) {
	roots, err := credential.Authorities(caFile)
	if err != nil {
		return nil, err
	}
	tlsConfig := &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	return &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig, DisableKeepAlives: true, DisableCompression: true},
		CheckRedirect: func(req *http.Request, via []*http.Request) error {
			if req.URL.Scheme != "https" || len(via) > 5 {
				return errors.New("the server redirects too often, or away from HTTPS")
			}
			return nil
		},
	}, nil
}
