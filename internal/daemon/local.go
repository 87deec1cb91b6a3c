package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/localapi"
	"github.com/policy-registrar/registrar/internal/localdns"
	"github.com/policy-registrar/registrar/internal/store"
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/provider/local"
)

// builtIn is the built-in catalog with its listeners. It outlives reloads.
type builtIn struct {
	*local.Catalog
	http, dns string
	// scratch is a private folder that lasts as long as the process.
	scratch string
	// backDoor reaches the handler that registers, and agent reads through it. Only the gateway uses them.
	backDoor consul.Options
	agent    *consul.Provider
	closers  []func() error
}

func (d *daemon) startBuiltIn() (_ *builtIn, err error) {
	b, settings := &builtIn{}, *d.config.Local
	defer func() {
		if err != nil {
			b.close()
			err = fmt.Errorf("the built-in catalog: %w", err)
		}
	}()
	token, err := tokenFor(d.config)
	if err != nil {
		return nil, err
	}
	var opts local.Options
	if d.config.DataDir != "" {
		file, stored, err := store.Open[json.RawMessage](filepath.Join(d.config.DataDir, "catalog.db"), 1, d.Log)
		if err != nil {
			return nil, err
		}
		opts.Store, opts.Stored, b.closers = file, stored, append(b.closers, file.Close)
	}
	if b.Catalog, err = local.New(opts); err != nil {
		return nil, err
	}
	b.closers = append(b.closers, func() error { b.Close(); return nil })
	if b.http, err = b.serveHTTP("tcp", settings.HTTP, localapi.Handler(b.Catalog, token, false)); err != nil {
		return nil, err
	}
	if err := b.serveDNS(settings.DNS); err != nil {
		return nil, err
	}
	if d.config.GatewayProvider == config.LocalProvider {
		if err := b.openBackDoor(token); err != nil {
			return nil, err
		}
	}
	d.Log.Info("the built-in catalog is listening", "http", b.http, "dns", b.dns)
	return b, nil
}

// tokenFor refuses to open the catalog to other hosts without a token.
func tokenFor(c config.Config) (core.Secret, error) {
	if path := c.Local.TokenFile; path != "" {
		content, err := os.ReadFile(path)
		token := strings.TrimSpace(string(content))
		if err == nil && token == "" {
			err = fmt.Errorf("%s is empty", path)
		}
		return core.Secret(token), err
	}
	addresses := []string{c.Local.HTTP, c.Local.DNS}
	if c.GatewayProvider == config.LocalProvider && !strings.HasPrefix(c.Gateway.Address, "unix://") {
		addresses = append(addresses, c.Gateway.Address)
	}
	for _, address := range addresses {
		if host, _, _ := net.SplitHostPort(address); host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return "", fmt.Errorf("%q is not a port on loopback, so local.token_file must be set", address)
		}
	}
	return "", nil
}

func (b *builtIn) serveHTTP(network, address string, handler http.Handler) (string, error) {
	listener, err := net.Listen(network, address)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // until it is closed
	b.closers = append(b.closers, server.Close)
	return listener.Addr().String(), nil
}

func (b *builtIn) serveDNS(address string) error {
	stream, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	b.dns, b.closers = stream.Addr().String(), append(b.closers, stream.Close)
	packets, err := net.ListenPacket("udp", b.dns)
	if err != nil {
		return err
	}
	b.closers = append(b.closers, packets.Close)
	for _, server := range []*dns.Server{{Listener: stream}, {PacketConn: packets}} {
		server.Handler = localdns.Handler(b.Catalog)
		go func() { _ = server.ActivateAndServe() }() // until its listener is closed
	}
	return nil
}

func (b *builtIn) openBackDoor(token core.Secret) (err error) {
	if b.scratch, err = os.MkdirTemp("", "registrar"); err != nil {
		return err
	}
	b.closers = append(b.closers, func() error { return os.RemoveAll(b.scratch) })
	socket, err := b.serveHTTP("unix", filepath.Join(b.scratch, "catalog.sock"), localapi.Handler(b.Catalog, token, true))
	if err != nil {
		return err
	}
	b.backDoor = consul.Options{Address: "unix://" + socket, Token: token}
	b.agent, err = consul.New(b.backDoor)
	return err
}

func (b *builtIn) close() {
	for _, closer := range slices.Backward(b.closers) {
		_ = closer() // every change is on disk already
	}
}

// providersFor keeps Consul while a block, a variable or an earlier source names it,
// so that services which have moved away can be removed from it.
func (d *daemon) providersFor(c config.Config, agent *consul.Provider) (map[string]core.Provider, error) {
	providers := map[string]core.Provider{}
	if d.builtIn != nil {
		providers[config.LocalProvider] = d.builtIn.Catalog
	} else if c.Services.Uses(config.LocalProvider) {
		return nil, errors.New("the built-in catalog starts only with the process; restart it")
	}
	d.usesConsul = d.usesConsul || c.Services.Uses(core.DefaultProvider) || c.Services.Consul.Address != "" ||
		c.Gateway != nil && c.GatewayProvider != config.LocalProvider
	if d.usesConsul || len(providers) == 0 {
		providers[core.DefaultProvider] = agent
	}
	return providers, nil
}

// directed sends a source's services to one provider.
type directed struct {
	core.Source
	provider string
}

func (s directed) Run(ctx context.Context, publish func(core.Snapshot)) error {
	return s.Source.Run(ctx, func(snapshot core.Snapshot) {
		snapshot.Entries = slices.Clone(snapshot.Entries)
		for i := range snapshot.Entries {
			snapshot.Entries[i].Provider = cmp.Or(s.provider, core.DefaultProvider)
		}
		publish(snapshot)
	})
}
