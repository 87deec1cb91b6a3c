//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
)

// containers are the IDs of Docker's services. A container's own ID has its port too, so each version is a new one.
var containers = ids("container", 3)

type engineFault int

const (
	engineWorks engineFault = iota
	engineIsAway
	engineFails
	engineLosesEvents
)

// engine is a model of Docker's API, which can fail in ways that a real engine cannot be made to.
type engine struct {
	*httptest.Server
	events chan string

	// These are under the soak's mu.
	wishes map[string]*wish
	fault  engineFault
}

func containerID(w *wish) string { return fmt.Sprint(w.id, "-", w.port) }

func (s *soak) setUpDocker() {
	s.docker = engine{events: make(chan string, 16), wishes: map[string]*wish{}}
	for _, id := range containers {
		s.docker.wishes[id] = &wish{id: id, port: 1, tag: "fine"}
	}
	s.docker.Server = httptest.NewServer(http.HandlerFunc(s.serveDocker))
	s.Cleanup(s.docker.Close)
}

// editContainer replaces or stops a container. The first runs for ever.
func (s *soak) editContainer() {
	w := s.docker.wishes[pick(s, containers[1:]...)]
	tag, stops := pick(s, "fine", "fine", "forbidden"), s.random.IntN(4) == 0
	s.locked(func() {
		send := func(action string) {
			if w.withdrawn || s.docker.fault == engineLosesEvents {
				return
			}
			select {
			case s.docker.events <- fmt.Sprintf(`{"Type": "container", "Action": %q, "Actor": {"ID": %q, "Attributes": {"exitCode": "0"}}}`, action, containerID(w)):
			default:
			}
		}
		send("die")
		w.port, w.tag, w.withdrawn = w.port+1, tag, stops
		send("start")
	})
	s.note("edit: %s is port %d, tag %s, withdrawn %t", w.id, w.port, w.tag, w.withdrawn)
}

func onEngine(fault engineFault) func(*soak) func() {
	return func(s *soak) func() {
		s.locked(func() { s.docker.fault = fault })
		if fault == engineIsAway {
			s.docker.CloseClientConnections()
		}
		s.editContainer()
		return func() { s.locked(func() { s.docker.fault = engineWorks }) }
	}
}

func (s *soak) serveDocker(w http.ResponseWriter, r *http.Request) {
	var fault engineFault
	listed, described := []map[string]string{}, map[string]string{}
	s.locked(func() {
		fault = s.docker.fault
		for _, c := range s.docker.wishes {
			if c.withdrawn {
				continue
			}
			listed = append(listed, map[string]string{"Id": containerID(c)})
			described["/containers/"+containerID(c)+"/json"] = fmt.Sprintf(`{"Id": %q, "Name": "/%[1]s", "State": {"Running": true, "Status": "running"},
				"Config": {"Image": "app", "Labels": {"SERVICE_ID": %q, "SERVICE_NAME": %[2]q, "SERVICE_TAGS": %q}}, "HostConfig": {"NetworkMode": "bridge"},
				"NetworkSettings": {"Ports": {"80/tcp": [{"HostIp": "0.0.0.0", "HostPort": "%d"}]}}}`, containerID(c), c.id, c.tag, c.port)
		}
	})
	w.Header().Set("Api-Version", "1.41")
	switch path := strings.TrimPrefix(r.URL.Path, "/v1.41"); {
	case fault == engineIsAway:
		panic(http.ErrAbortHandler)
	case fault == engineFails && rand.N(2) == 0:
		http.Error(w, "broken", http.StatusInternalServerError)
	case path == "/_ping":
	case path == "/events":
		s.streamEvents(w, r)
	case path == "/containers/json":
		_ = json.NewEncoder(w).Encode(listed)
	case described[path] != "":
		_, _ = fmt.Fprint(w, described[path])
	default:
		http.NotFound(w, r)
	}
}

func (s *soak) streamEvents(w http.ResponseWriter, r *http.Request) {
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case event := <-s.docker.events:
			_, _ = fmt.Fprintln(w, event)
		case <-r.Context().Done():
			return
		}
	}
}

func (s *soak) compareContainers() error {
	services, err := s.outsider().Agent().Services()
	if err != nil {
		return err
	}
	return s.compareListing(s.docker.wishes, services)
}
