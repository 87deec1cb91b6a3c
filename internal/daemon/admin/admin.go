// Package admin is the read-only listener for operators: probes, metrics, status and profiles.
package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/policy-registrar/registrar/internal/daemon/overview"
	"github.com/policy-registrar/registrar/internal/replay"
	"github.com/policy-registrar/registrar/internal/status"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

// Addresses with a meaning of their own.
const (
	DefaultAddress = "127.0.0.1:8590"
	Off            = "off"
)

const statusPath, decisionsPath = "/v1/status", "/v1/decisions"

// Settings are the admin block of the configuration.
type Settings struct {
	listen.Settings
	TokenFile string
	// Hosts are more names that callers may use.
	Hosts []string
	Pprof bool
}

// Options configure a Server.
type Options struct {
	Settings
	// Inherited may hold the socket to listen on.
	Inherited *listen.Inherited
	Status    func() status.Status
	// Decisions returns the last one on each service that has an ID or a name.
	Decisions func(idOrName string) []replay.Record
	// Overview is nil outside a fleet.
	Overview *overview.Reader
	// Responsive returns once the engine has answered.
	Responsive func()
	Metrics    http.Handler
	Log        hclog.Logger
}

// Server is a running admin listener.
type Server struct {
	// Listening is the address that it got.
	Listening    string
	Token        *credential.Token
	Certificates *credential.TLS

	opts   Options
	routes *http.ServeMux
	server *http.Server
	done   chan struct{}
}

// Start listens. The caller must Close the server.
func Start(opts Options) (_ *Server, err error) {
	if _, _, err := net.SplitHostPort(opts.Address); err != nil && !strings.HasPrefix(opts.Address, listen.SocketScheme) {
		return nil, fmt.Errorf("%q is not host:port, unix://path or %q", opts.Address, Off)
	}
	if !listen.IsLocal(opts.Address) && opts.TokenFile == "" && opts.ClientCAFile == "" {
		return nil, fmt.Errorf("%q is not a port on loopback, so admin.token_file or admin.client_ca_file must be set", opts.Address)
	}
	s := &Server{opts: opts, done: make(chan struct{})}
	if s.Token, err = credential.OpenToken("admin.token_file", opts.TokenFile); err != nil {
		return nil, err
	}
	listener, err := opts.Listen("admin", opts.Inherited)
	if err != nil {
		return nil, err
	}
	s.Listening, s.Certificates, s.routes = listener.Addr().String(), listener.Certificates, s.newRoutes()
	s.server = &http.Server{
		Handler: s, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: opts.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	go func() {
		defer close(s.done)
		if err := s.server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			opts.Log.Error("the admin listener has stopped", "error", err)
		}
	}()
	return s, nil
}

// Close ends the listener and its connections.
func (s *Server) Close() {
	_ = s.server.Close()
	<-s.done
}

func (s *Server) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.nodePage)
	mux.HandleFunc("GET /fleet", s.fleetPage)
	mux.HandleFunc("GET "+statusPath, s.status)
	mux.HandleFunc("GET "+decisionsPath, s.decisions)
	mux.HandleFunc("GET /readyz", s.ready)
	mux.Handle("GET /metrics", s.opts.Metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		s.opts.Responsive()
		_, _ = io.WriteString(w, "ok\n")
	})
	if s.opts.Pprof { // not cmdline, which may hold a bundle's signed URL
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, password, _ := r.BasicAuth()
	switch {
	case !s.isOwnName(r.Host):
		http.Error(w, "this listener does not answer to that Host; admin.hosts can add it", http.StatusMisdirectedRequest)
	case !credential.Accepts(s.Token.Get(), cmp.Or(password, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))):
		if !isUpdate(r) { // a challenge would hold the script's request behind a dialog, and the page asks by itself
			w.Header().Set("WWW-Authenticate", `Basic realm="registrar"`)
		}
		http.Error(w, "the token of admin.token_file is needed, as a bearer token or as the password", http.StatusUnauthorized)
	default:
		s.routes.ServeHTTP(w, r)
	}
}

// isOwnName keeps out a web page whose own name has been made to resolve to this listener.
func (s *Server) isOwnName(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.TrimSuffix(strings.Trim(host, "[]"), ".")
	names, ip := append([]string{"localhost"}, s.opts.Hosts...), net.ParseIP(host)
	if !listen.IsLocal(s.opts.Address) {
		machine, _ := os.Hostname()
		bound, _, _ := net.SplitHostPort(s.opts.Address)
		names = append(names, machine, bound)
		if ip != nil {
			return true
		}
	}
	if config := s.Certificates.Get(); config != nil && config.Certificates[0].Leaf.VerifyHostname(host) == nil {
		return true
	}
	return ip.IsLoopback() || host != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, host) })
}

func (s *Server) ready(w http.ResponseWriter, _ *http.Request) {
	if reasons := s.opts.Status().Unready; len(reasons) > 0 {
		http.Error(w, strings.Join(reasons, "\n"), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, "ready\n")
}

func (s *Server) status(w http.ResponseWriter, r *http.Request) {
	answer := s.opts.Status()
	query := r.URL.Query()
	answer.Services = answer.Search(query.Get("q"))
	if query.Has("id") {
		found := answer.Select(query.Get("id"))
		if len(found) == 0 {
			answer.Tagged = answer.WithTag(query.Get("id"))
		}
		answer.Services = found
	} else if query.Has("detail") {
		for i, service := range answer.Services {
			answer.Services[i] = service.WithDetail()
		}
	}
	writeJSON(w, answer)
}

// decisionList is the answer at decisionsPath.
type decisionList struct {
	Format    int             `json:"format"`
	Decisions []replay.Record `json:"decisions"`
}

func (s *Server) decisions(w http.ResponseWriter, r *http.Request) {
	id := r.URL.Query().Get("id")
	if id == "" {
		http.Error(w, "give the ID or the name of a service, as in ?id=web", http.StatusBadRequest)
		return
	}
	writeJSON(w, decisionList{replay.Format, append([]replay.Record{}, s.opts.Decisions(id)...)})
}

func writeJSON[T any](w http.ResponseWriter, answer T) {
	w.Header().Set("Content-Type", "application/json")
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false) // the values of changes reach a terminal as they are written here
	_ = encoder.Encode(answer)   // the caller has gone
}
