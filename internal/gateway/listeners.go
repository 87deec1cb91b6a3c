package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/policy-registrar/registrar/internal/gateway/proxy"
	"github.com/policy-registrar/registrar/internal/support/credential"
	"github.com/policy-registrar/registrar/internal/support/listen"
)

// DefaultListener is the name of the listener that the gateway block itself describes.
const DefaultListener = "default"

// Listener is a further address of the gateway. Hooks see its name.
type Listener struct {
	Name string
	listen.Settings
}

// AllListeners returns the default one, and then the others.
func (s Settings) AllListeners() []Listener {
	return append([]Listener{{DefaultListener, s.Settings}}, s.Listeners...)
}

// block names the listener's settings in messages.
func (l Listener) block() string {
	if l.Name == DefaultListener {
		return "gateway"
	}
	return fmt.Sprintf("gateway listener %q", l.Name)
}

// openListener is a listener with its socket and its server.
type openListener struct {
	name string
	listen.Listener
	server *proxy.Server
}

// listen opens every listener, or none.
func (g *Gateway) listen() (err error) {
	for _, l := range g.AllListeners() {
		var opened listen.Listener
		if g.Consul.CertFile != "" && l.ClientCAFile == "" {
			err = fmt.Errorf("the %s would lend its client certificate for Consul to any caller; set its client_ca_file", l.block())
		} else if opened, err = l.Listen(l.block(), g.Inherited); err != nil {
			err = fmt.Errorf("the %s cannot listen: %w", l.block(), err)
		}
		if err != nil {
			for _, open := range g.listeners {
				err = errors.Join(err, open.Close())
			}
			return err
		}
		g.listeners = append(g.listeners, &openListener{name: l.Name, Listener: opened})
	}
	g.Listening = g.listeners[0].Addr().String()
	return nil
}

func (g *Gateway) serve() {
	for _, open := range g.listeners {
		open.server = proxy.Serve(open.Listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.serveOn(open.name, w, r) }), g.Log)
		if open.name == DefaultListener {
			g.Log.Info("listening", "address", open.Addr().String(), "inherited", open.Outlives)
		} else {
			g.Log.Info("also serving", "listener", open.name, "at", open.Addr().String(), "inherited", open.Outlives)
		}
	}
}

// stopServing answers blocking queries only once every listener tells its clients to close their connections.
func (g *Gateway) stopServing() {
	var draining, stopping sync.WaitGroup
	answerQueries := sync.OnceFunc(g.agent.Stop)
	draining.Add(len(g.listeners))
	for _, open := range g.listeners {
		stopping.Go(func() {
			open.server.Stop(open.Outlives, func() {
				draining.Done()
				draining.Wait()
				answerQueries()
			})
		})
	}
	stopping.Wait()
}

// Certificates returns those of each listener.
func (g *Gateway) Certificates() (all []credential.Rotator) {
	for _, open := range g.listeners {
		all = append(all, open.Certificates)
	}
	return all
}
