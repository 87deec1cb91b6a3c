package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errhttp"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
)

// description is what the engine says of a container, with the differences between engines evened out.
type description struct {
	container.InspectResponse
	// imageName is the default name of its services.
	imageName string
	// onlyBridged is set if its networks are all known to be bridges, on which a port must be published.
	onlyBridged bool
	// isInfra is set if it only holds the network of one of Podman's pods.
	onPodman, isInfra bool
	// imagePorts are those that the image of a member exposes, such as "80/tcp".
	imagePorts map[string]struct{}
}

// describe runs outside the goroutine of follow. imageName, if known, stays: a tag may move to another image.
func (f *follower) describe(id, imageName string) (description, error) {
	ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
	defer cancel()
	engine := f.engine.Load()
	result, err := engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	c := result.Container
	if err != nil && !errdefs.IsNotFound(err) {
		if ranged, rangedErr := inspectWithRanges(ctx, engine, id); rangedErr == nil {
			c, err = ranged, nil
		}
	}
	if err != nil {
		return description{}, err
	}
	if !isWhole(c) {
		return description{}, errors.New("the engine described it only in part")
	}
	if health := c.State.Health; health != nil && (health.Status == "" || health.Status == container.NoHealthcheck) { // Podman 4 gives the first
		c.State.Health = nil
	}
	if imageName == "" {
		imageName = nameOfImage(ctx, engine, c)
	}
	d := description{InspectResponse: c, imageName: imageName, onPodman: f.onPodman}
	d.onlyBridged = isUp(c.State) && hasUnmappedPort(c) && f.onlyBridged(ctx, c)
	if d.isMember() {
		d.imagePorts, err = portsOfImage(ctx, engine, c.Image)
	} else if f.onPodman {
		d.isInfra, err = isInfra(ctx, engine, c)
	}
	return d, err
}

func isWhole(c container.InspectResponse) bool {
	return c.State != nil && c.Config != nil && c.HostConfig != nil && c.NetworkSettings != nil
}

// getJSON makes a call that the client library lacks.
func getJSON(ctx context.Context, engine *client.Client, path string, answer any) error {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return engine.Dialer()(ctx) }}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+client.DummyHost+path, nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %d: %w", resp.StatusCode, errhttp.ToNative(resp.StatusCode))
	}
	return json.NewDecoder(resp.Body).Decode(answer)
}

// inspectWithRanges reads what the client library refuses: engines up to 28 keep "33060-33061/tcp" as one port.
func inspectWithRanges(ctx context.Context, engine *client.Client, id string) (container.InspectResponse, error) {
	var ranged struct { // each field hides the one of the same name that is embedded
		container.InspectResponse
		Config struct {
			container.Config
			ExposedPorts map[network.PortRange]struct{}
		}
		HostConfig struct {
			container.HostConfig
			PortBindings map[network.PortRange][]network.PortBinding
		}
		NetworkSettings struct {
			container.NetworkSettings
			Ports map[network.PortRange][]network.PortBinding
		}
	}
	err := getJSON(ctx, engine, "/v"+engine.ClientVersion()+"/containers/"+id+"/json", &ranged)
	c := ranged.InspectResponse
	c.Config, c.HostConfig, c.NetworkSettings = &ranged.Config.Config, &ranged.HostConfig.HostConfig, &ranged.NetworkSettings.NetworkSettings
	c.Config.ExposedPorts, c.HostConfig.PortBindings = eachPort(ranged.Config.ExposedPorts), eachPort(ranged.HostConfig.PortBindings)
	c.NetworkSettings.Ports = eachPort(ranged.NetworkSettings.Ports)
	return c, err
}

// eachPort lets a single port beat a range that holds it.
func eachPort[T any](ranges map[network.PortRange]T) map[network.Port]T {
	ports := map[network.Port]T{}
	for r, value := range ranges {
		for port := range r.All() {
			if _, taken := ports[port]; !taken || r.Start() == r.End() {
				ports[port] = value
			}
		}
	}
	return ports
}

// nameOfImage gives a container that was started by its image's ID the name of its Compose
// service, of that image, or its own.
func nameOfImage(ctx context.Context, engine *client.Client, c container.InspectResponse) string {
	const shortID = 12 // a shorter one may as well be a name
	isByID := len(c.Config.Image) >= shortID && strings.HasPrefix(strings.TrimPrefix(c.Image, "sha256:"), c.Config.Image)
	if name := lastName(c.Config.Image); name != "sha256" && !isByID {
		return name
	}
	if name := c.Config.Labels["com.docker.compose.service"]; name != "" {
		return name
	}
	var tagged string
	if image, err := engine.ImageInspect(ctx, c.Config.Image); err == nil && len(image.RepoTags) > 0 {
		tagged = lastName(image.RepoTags[0])
	}
	return cmp.Or(tagged, strings.TrimPrefix(c.Name, "/"))
}

// lastName is an image's name without its registry, path, tag and digest.
func lastName(image string) string {
	repository, _, _ := strings.Cut(image, "@")
	name, _, _ := strings.Cut(path.Base(repository), ":")
	return name
}

func hasUnmappedPort(c container.InspectResponse) bool {
	for port := range c.Config.ExposedPorts {
		if _, mapped := c.NetworkSettings.Ports[port]; !mapped {
			return true
		}
	}
	return false
}

// onlyBridged is false for a network that cannot be inspected, as behind a proxy that allows only
// containers, and for an internal one, which publishes nothing.
func (f *follower) onlyBridged(ctx context.Context, c container.InspectResponse) bool {
	for name, endpoint := range c.NetworkSettings.Networks {
		if endpoint == nil {
			return false
		}
		id := cmp.Or(endpoint.NetworkID, name)
		publishes, known := f.bridges.Load(id)
		if !known {
			result, err := f.engine.Load().NetworkInspect(ctx, id, client.NetworkInspectOptions{})
			if err != nil {
				return false
			}
			publishes = result.Network.Driver == network.NetworkBridge && !result.Network.Internal
			f.bridges.Store(id, publishes)
		}
		if !publishes.(bool) {
			return false
		}
	}
	return len(c.NetworkSettings.Networks) > 0
}
