package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/miekg/dns"

	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/daemon/localapi"
	"github.com/policy-registrar/registrar/internal/daemon/localdns"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/listen"
	"github.com/policy-registrar/registrar/internal/support/store"
	"github.com/policy-registrar/registrar/provider/consul"
	"github.com/policy-registrar/registrar/provider/local"
)

// builtIn is the built-in catalog with its listeners. It outlives reloads.
type builtIn struct {
	*local.Catalog
	settings config.Local
	// disk is nil without a data directory.
	disk      *watchedStore
	token     *credential.Token
	http, dns string
	// scratch is a private folder that lasts as long as the process.
	scratch string
	// backDoor reaches the handler that registers, and agent reads through it. Only the gateway uses them.
	backDoor consul.Options
	agent    *consul.Provider
}

func (d *daemon) startBuiltIn(context.Context) (err error) {
	if d.config.Local == nil {
		return nil
	}
	if d.builtIn, err = d.newBuiltIn(); err != nil {
		return fmt.Errorf("the built-in catalog: %w", err)
	}
	d.addresses.Catalog, d.addresses.DNS = d.builtIn.http, d.builtIn.dns
	d.Log.Info("the built-in catalog is listening", "http", d.builtIn.http, "dns", d.builtIn.dns)
	return nil
}

func (d *daemon) newBuiltIn() (_ *builtIn, err error) {
	b := &builtIn{settings: *d.config.Local}
	if b.token, err = tokenFor(d.config); err != nil {
		return nil, err
	}
	opts := local.Options{ProbeTLS: d.probeTLS}
	if d.config.DataDir != "" {
		file, stored, err := store.Open[json.RawMessage](filepath.Join(d.config.DataDir, "catalog.db"), 1, d.Log)
		if err != nil {
			return nil, err
		}
		b.disk = &watchedStore{Store: file, log: d.Log}
		opts.Store, opts.Stored = b.disk, stored
		d.closeAtExit(file)
	}
	if b.Catalog, err = local.New(opts); err != nil {
		return nil, err
	}
	d.atExit(b.Close)
	listener, err := d.inherited.Stream(b.settings.HTTP)
	if err != nil {
		return nil, err
	}
	b.http = listener.Addr().String()
	d.serveHTTP(listener, localapi.Handler(b.Catalog, b.token.Get, false))
	if err := d.serveDNS(b); err != nil {
		return nil, err
	}
	if d.config.GatewayProvider == config.LocalProvider {
		if err := d.openBackDoor(b); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// tokenFor refuses to open the catalog to other hosts without a token.
func tokenFor(c config.Config) (*credential.Token, error) {
	addresses := []string{c.Local.HTTP, c.Local.DNS}
	if c.GatewayProvider == config.LocalProvider {
		for _, l := range c.Gateway.AllListeners() {
			addresses = append(addresses, l.Address)
		}
	}
	for _, address := range addresses {
		if !listen.IsLocal(address) && c.Local.TokenFile == "" {
			return nil, fmt.Errorf("%q is not a port on loopback, so local.token_file must be set", address)
		}
	}
	return credential.OpenToken("local.token_file", c.Local.TokenFile)
}

func (d *daemon) serveHTTP(listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }() // until it is closed
	d.closeAtExit(server)
}

func (d *daemon) serveDNS(b *builtIn) error {
	stream, err := d.inherited.Stream(b.settings.DNS)
	if err != nil {
		return err
	}
	d.closeAtExit(stream)
	b.dns = stream.Addr().String()
	packets, err := d.inherited.Packets(b.dns)
	if err != nil {
		return err
	}
	d.closeAtExit(packets)
	for _, server := range []*dns.Server{{Listener: stream}, {PacketConn: packets}} {
		server.Handler = localdns.Handler(b.Catalog)
		go func() { _ = server.ActivateAndServe() }() // until its listener is closed
	}
	return nil
}

func (d *daemon) openBackDoor(b *builtIn) (err error) {
	if b.scratch, err = os.MkdirTemp("", "registrar"); err != nil {
		return err
	}
	d.atExit(func() { _ = os.RemoveAll(b.scratch) })
	socket := filepath.Join(b.scratch, "catalog.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	d.serveHTTP(listener, localapi.Handler(b.Catalog, b.token.Get, true))
	b.backDoor = consul.Options{Address: "unix://" + socket, TokenFile: b.settings.TokenFile}
	b.agent, err = consul.New(b.backDoor)
	return err
}

// closeAtExit ignores errors, since every change of the catalog is on disk already.
func (d *daemon) closeAtExit(c io.Closer) { d.atExit(func() { _ = c.Close() }) }
