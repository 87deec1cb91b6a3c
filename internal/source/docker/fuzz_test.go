package docker

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// FuzzContainer puts any description beside a sound container, which must keep its service.
func FuzzContainer(f *testing.F) {
	f.Add(bridged)
	f.Add(`{"Id": "c1", "Name": "/db", "State": {"Running": true, "Health": {"Status": "healthy"}}, "HostConfig": {"NetworkMode": "host"},
		"Config": {"Image": "db", "ExposedPorts": {"53/udp": {}, "80/tcp": {}}, "Env": ["SERVICE_80_CHECK_HTTP=/", "SERVICE_TAGS=a\\,b,c"],
			"Labels": {"SERVICE_53_NAME": "dns", "com.docker.swarm.service.name": "s"}},
		"NetworkSettings": {"Networks": {"host": null}}}`)
	f.Fuzz(func(t *testing.T, inspection string) {
		s, err := New(Options{Hostname: "host", Host: "unix://unused", KeepFailed: true}, time.Hour)
		testenv.Must(t, err)
		s.hostIP = func() string { return "192.0.2.1" }
		for id, text := range map[string]string{"sound": bridged, "other": inspection} {
			var d description
			if json.Unmarshal([]byte(text), &d.InspectResponse) != nil || !isWhole(d.InspectResponse) {
				return
			}
			d.ID, d.imageName = id, lastName(d.Config.Image)
			s.update(id, d)
		}
		snapshot := s.snapshot(false)
		isSound := func(e model.Entry) bool {
			return e.Service.ID == "host:app:80" && e.Service.Endpoint() == "192.0.2.1:8080"
		}
		if snapshot.Partial || !slices.ContainsFunc(snapshot.Entries, isSound) {
			t.Errorf("partial is %t, with %s", snapshot.Partial, describe(snapshot))
		}
	})
}
