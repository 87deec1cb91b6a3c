// Package docker is the source for containers. It reads the SERVICE_* labels and
// variables of gliderlabs/registrator; docs/docker.md lists the differences.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"text/template"
	"time"

	sockaddr "github.com/hashicorp/go-sockaddr/template"
	"github.com/moby/moby/client"

	"github.com/policy-registrar/registrar/core/model"
)

// callTimeout bounds one call to the engine.
const callTimeout = 15 * time.Second

// Options configure a Source.
type Options struct {
	Name string
	// Host is the engine's address. The default comes from DOCKER_HOST, as do the TLS settings.
	Host                      string
	CAFile, CertFile, KeyFile string

	// Advertise is the host's address, as an IP or a go-sockaddr template.
	Advertise string
	// Internal registers container addresses and ports. Network chooses the network, and implies it.
	Internal bool
	Network  string
	// IPv6 prefers IPv6 addresses where there are both.
	IPv6 bool
	// IPFromLabel names a label that holds a container's address.
	IPFromLabel string
	// Explicit skips ports that have no SERVICE_NAME.
	Explicit bool
	// Tags is a template over a container's inspect data that gives more tags, comma-separated.
	Tags string
	// KeepFailed leaves the services of a container that failed registered until it is removed.
	KeepFailed bool
	// Hostname starts the default IDs. The default is this host's.
	Hostname string
	// MetaFromEnv has patterns for the SERVICE_* variables that may become meta, without the prefix.
	// No other does, since a variable may hold a password.
	MetaFromEnv []string

	AllowRestart, AllowHostScripts bool
}

// Source is a model.Source.
type Source struct {
	opts   Options
	resync time.Duration
	// engine is replaced at each connection.
	engine atomic.Pointer[client.Client]
	tags   *template.Template
	// hostIP is the address of ports that are published on every interface, or "" for the node's.
	hostIP func() string
	// containers outlive a lost connection, so that what is known of them does too.
	containers map[string]*record
	hasListed  bool
	// declared has the IDs of the services since the last complete snapshot.
	declared map[string]bool
	// execs maps an execKey to the ID of its last run.
	execs sync.Map
}

// New checks the options. It does not contact the engine, which it will list every resync.
func New(opts Options, resync time.Duration) (_ *Source, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("source %q: %w", opts.Name, err)
		}
	}()
	s := &Source{opts: opts, resync: resync, containers: map[string]*record{}, declared: map[string]bool{}}
	host, _ := os.Hostname()
	s.opts.Hostname = cmp.Or(opts.Hostname, host)
	if s.opts.Advertise, err = advertised(opts.Advertise); err != nil {
		return nil, fmt.Errorf("advertise: %w", err)
	}
	for _, pattern := range opts.MetaFromEnv {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("meta_from_env: %q: %w", pattern, err)
		}
	}
	s.hostIP = sync.OnceValue(func() string { return addressOf(host, opts.IPv6) })
	if s.tags, err = template.New("tags").Funcs(tagFunctions).Option("missingkey=zero").Parse(opts.Tags); err != nil {
		return nil, err
	}
	return s, s.newClient()
}

// newClient replaces the client, which settles on one API version for life and
// reads its certificates once.
func (s *Source) newClient() error {
	opts, settings := s.opts, []client.Opt{client.FromEnv}
	if opts.CAFile+opts.CertFile+opts.KeyFile != "" {
		settings = append(settings, client.WithTLSClientConfig(opts.CAFile, opts.CertFile, opts.KeyFile))
	}
	if opts.Host != "" {
		settings = append(settings, client.WithHost(opts.Host))
	}
	engine, err := client.New(settings...)
	if err != nil {
		return err
	}
	old := s.engine.Swap(engine)
	if old != nil {
		_ = old.Close() // only its idle connections
	}
	return nil
}

func advertised(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	address, err := sockaddr.Parse(text)
	if err != nil {
		return "", err
	} else if address == "" {
		return "", errors.New("the template gives no address on this host")
	}
	return address, model.Service{Name: "any", Address: address}.WithDefaults().Validate()
}

// addressOf resolves the host's name as registrator does, but never to loopback,
// which is what many systems put there.
func addressOf(host string, preferIPv6 bool) string {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var best netip.Addr
	for _, address := range addresses {
		address = address.Unmap()
		if address.IsGlobalUnicast() && (!best.IsValid() || best.Is6() != preferIPv6 && address.Is6() == preferIPv6) {
			best = address
		}
	}
	return addressText(best)
}

func addressText(address netip.Addr) string {
	if !address.IsValid() || address.IsUnspecified() {
		return ""
	}
	return address.String()
}

// Info implements model.Source.
func (s *Source) Info() model.SourceInfo { return model.SourceInfo{Kind: "docker", Name: s.opts.Name} }
