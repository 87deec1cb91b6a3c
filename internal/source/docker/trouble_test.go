package docker

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/events"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// busyEngine has several containers, and sends events. It plays engines and faults that cannot be had.
type busyEngine struct {
	*fakeEngine
	// containers has the answer to each inspection, and others that to any other path.
	containers, others map[string]string
	hanging            map[string]bool
	events             chan events.Message
	// beforeListing, if set, can hold a listing up.
	beforeListing func(*http.Request)
}

func newBusyEngine(t *testing.T, ids ...string) *busyEngine {
	e := &busyEngine{fakeEngine: newFakeEngine(t), containers: map[string]string{}, others: map[string]string{}, hanging: map[string]bool{}, events: make(chan events.Message)}
	for _, id := range ids {
		e.containers[id] = strings.NewReplacer("c0", id, "/app", "/"+id).Replace(bridged)
	}
	e.Config.Handler = e
	e.Start()
	return e
}

func (e *busyEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := strings.TrimPrefix(r.URL.Path, "/v1.41")
	id := strings.TrimSuffix(strings.TrimPrefix(path, "/containers/"), "/json")
	e.mu.Lock()
	answer, hangs, listing := e.containers[id]+e.others[path], e.hanging[id], e.beforeListing
	listed := []container.Summary{}
	for id := range maps.Keys(e.containers) {
		listed = append(listed, container.Summary{ID: id})
	}
	e.mu.Unlock()
	switch {
	case path == "/_ping":
		w.Header().Set("Api-Version", "1.41")
	case path == "/containers/json":
		if listing != nil {
			listing(r)
		}
		_ = json.NewEncoder(w).Encode(listed)
	case path == "/events":
		for {
			w.(http.Flusher).Flush()
			select {
			case event := <-e.events:
				_ = json.NewEncoder(w).Encode(event)
			case <-r.Context().Done():
				return
			}
		}
	case hangs:
		<-r.Context().Done()
	case answer == "":
		http.NotFound(w, r)
	default:
		_, _ = fmt.Fprint(w, answer)
	}
}

func (e *busyEngine) send(action events.Action, id, exitCode string) {
	e.events <- events.Message{
		Type: events.ContainerEventType, Action: action, TimeNano: time.Now().UnixNano(), Actor: events.Actor{ID: id, Attributes: map[string]string{"exitCode": exitCode}},
	}
}

// awaitLatest waits until the latest snapshot has the services of exactly these containers.
func (e *busyEngine) awaitLatest(t *testing.T, origins ...string) (latest model.Snapshot) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("it declares ", origins), func() (found bool) {
		e.locked(func() {
			if len(e.snapshots) > 0 {
				latest = e.snapshots[len(e.snapshots)-1]
				found = slices.EqualFunc(latest.Entries, origins, func(entry model.Entry, name string) bool { return entry.Origin == "container "+name })
			}
		})
		return found
	})
	return latest
}

func TestADeathCountsWhileInspectionsHang(t *testing.T) {
	e := newBusyEngine(t, "a", "b", "c", "d", "failed")
	e.run(t, Options{KeepFailed: true}, time.Hour)
	e.awaitLatest(t, "a", "b", "c", "d", "failed")
	e.locked(func() { e.hanging = map[string]bool{"a": true, "b": true, "c": true, "failed": true} })
	e.send(events.ActionHealthStatus, "a", "")
	e.send(events.ActionDie, "b", "0")
	e.send(events.ActionDestroy, "c", "")
	e.send(events.ActionDie, "failed", "1")
	e.send(events.ActionDie, "d", "137")
	e.locked(func() { delete(e.containers, "d") })
	e.send(events.ActionDestroy, "d", "")
	latest := e.awaitLatest(t, "a", "failed")
	if latest.Partial || latest.Entries[1].Health[healthCheckID(latest.Entries[1].Service.ID)] != model.Critical {
		t.Errorf("got %+v", latest)
	}
}

func TestAContainerThatHangsFromTheStartHidesNoDeath(t *testing.T) {
	e := newBusyEngine(t, "a", "b", "c", "d", "e", "web")
	e.hanging = map[string]bool{"a": true, "b": true, "c": true, "d": true, "e": true}
	e.run(t, Options{Hostname: "host"}, time.Hour)
	if first := e.awaitLatest(t, "web"); !first.Partial || len(first.Problems) != 5 {
		t.Errorf("got %+v", first)
	}
	e.send(events.ActionDie, "web", "0")
	if latest := e.awaitLatest(t); !latest.Partial || !slices.Equal(latest.Withdrawn, []string{"host:web:80"}) {
		t.Errorf("got %+v", latest)
	}
}

func TestAContainerThatHangsAndIsNoLongerListedHasEnded(t *testing.T) {
	e := newBusyEngine(t, "gone", "stays")
	e.run(t, Options{}, 10*time.Millisecond)
	e.awaitLatest(t, "gone", "stays")
	e.locked(func() {
		e.hanging = map[string]bool{"gone": true, "stays": true}
		delete(e.containers, "gone")
	})
	if latest := e.awaitLatest(t, "stays"); latest.Partial {
		t.Errorf("got %+v", latest)
	}
}

func TestWhatOtherEnginesSay(t *testing.T) {
	const (
		web     = "host:app:80 web 192.0.2.1:8080"
		image   = `"Image": "example.com:5000/shop/web:1.2"`
		byID    = `"Image": "sha256:abc"`
		desktop = image + `, "ExposedPorts": {"81/tcp": {}}`
	)
	for name, c := range map[string]struct {
		edits  []string
		others map[string]string
		want   string
	}{
		"a range of ports as one key": {
			edits: []string{image, image + `, "ExposedPorts": {"80/tcp": {}, "79-81/tcp": {}}`, "9000/tcp", "79-81/tcp"}, want: web,
		},
		"a range on the host's network": {
			edits: []string{image, image + `, "ExposedPorts": {"81-82/tcp": {}}`, `"default"`, `"host"`},
			want:  "host:app:80 web-80 192.0.2.1:80; host:app:81 web-81 192.0.2.1:81; host:app:82 web-82 192.0.2.1:82",
		},
		"a health without a status": {edits: []string{`"Running": true`, `"Running": true, "Health": {"Status": ""}`}, want: web},
		"an unpublished port left out": {
			edits: []string{image, desktop}, others: map[string]string{"/networks/bridge": `{"Driver": "bridge"}`}, want: "host:app:80 web-80 192.0.2.1:8080",
		},
		"a network that publishes nothing": {
			edits: []string{image, desktop}, others: map[string]string{"/networks/bridge": `{"Driver": "macvlan"}`},
			want: "host:app:80 web-80 192.0.2.1:8080; host:app:81 web-81 172.17.0.2:81",
		},
		"an image's ID under Compose": {edits: []string{image, byID + `, "Labels": {"com.docker.compose.service": "shop"}`}, want: "host:app:80 shop 192.0.2.1:8080"},
		"the ID of a tagged image":    {edits: []string{image, byID}, others: map[string]string{"/images/sha256:abc/json": `{"RepoTags": ["shop/web:2"]}`}, want: web},
		"a digest":                    {edits: []string{image, `"Image": "example.com:5000/shop/web@sha256:abc"`}, want: web},
		"a tag and a digest":          {edits: []string{image, `"Image": "web:1.2@sha256:abc"`}, want: web},
		"the ID of an untagged image": {edits: []string{image, byID}, want: "host:app:80 app 192.0.2.1:8080"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newBusyEngine(t)
			e.containers["c0"], e.others = strings.NewReplacer(c.edits...).Replace(bridged), c.others
			e.run(t, Options{Hostname: "host"}, time.Hour)
			e.await(t, "it has reported", func(s model.Snapshot) bool {
				if got := describe(s); got != c.want || s.Partial {
					t.Errorf("got %s\nwant %s", got, c.want)
				}
				return true
			})
		})
	}
}

func TestAContainerThatHangsBeforeTheFirstListingKeepsItsServices(t *testing.T) {
	e := newBusyEngine(t, "a", "b")
	e.hanging["a"] = true
	e.beforeListing = func(*http.Request) { <-time.After(patience + patience/4) }
	e.run(t, Options{}, time.Hour)
	e.send(events.ActionHealthStatus, "a", "")
	if first := e.awaitLatest(t, "b"); !first.Partial {
		t.Errorf("got %+v", first)
	}
}

func TestADeathCountsWhileListingsHang(t *testing.T) {
	e := newBusyEngine(t, "a", "b")
	e.run(t, Options{Hostname: "host"}, time.Hour)
	e.awaitLatest(t, "a", "b")
	isListing := make(chan struct{})
	e.locked(func() {
		e.beforeListing = func(r *http.Request) {
			close(isListing)
			<-r.Context().Done()
		}
	})
	e.CloseClientConnections()
	<-isListing
	e.send(events.ActionDie, "b", "0")
	if latest := e.awaitLatest(t, "a"); !latest.Partial || !slices.Equal(latest.Withdrawn, []string{"host:b:80"}) {
		t.Errorf("got %+v", latest)
	}
}
