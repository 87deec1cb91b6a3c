package docker

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"

	"github.com/policy-registrar/registrar/internal/support/backoff"
)

const (
	// stopPoll is how often Podman is asked what still runs. It sends no event for a stop until the container has ended.
	stopPoll = time.Second
	// nativeAPI starts the paths of Podman's own API.
	nativeAPI = "/v4.0.0/libpod"
)

// isPodman takes an engine that refuses to tell its version, as a proxy may, for Docker. An engine that does not answer is an error.
func isPodman(ctx context.Context, engine *client.Client) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	version, err := engine.ServerVersion(ctx, client.ServerVersionOptions{})
	if client.IsErrConnectionFailed(err) || ctx.Err() != nil {
		return false, err
	}
	return slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") }), nil
}

// pollStops has each container inspected that Podman has ceased to list as running. It asks
// Podman's own API, which unlike Docker's does not inspect every container for a listing.
func (f *follower) pollStops() {
	for backoff.Sleep(f.ctx, stopPoll) {
		var listed []struct{ ID string }
		ctx, cancel := context.WithTimeout(f.ctx, callTimeout)
		err := getJSON(ctx, f.engine.Load(), nativeAPI+"/containers/json", &listed)
		cancel()
		if err != nil { // the next resync finds them
			continue
		}
		running := map[string]bool{}
		for _, item := range listed {
			running[item.ID] = true
		}
		f.then(func() error {
			for id, known := range f.containers {
				if known.isServing() && !running[id] && f.inspections[id] == nil {
					f.inspect(id, &inspection{})
				}
			}
			return nil
		})
	}
}

// isInfra reports whether a container only holds the network of a pod. Docker's API does not tell, so it
// asks Podman's own. Where a proxy refuses that, the container counts as any other that publishes ports.
func isInfra(ctx context.Context, engine *client.Client, c container.InspectResponse) (bool, error) {
	if len(c.NetworkSettings.Ports) == 0 {
		return false, nil
	}
	var native struct{ IsInfra bool }
	err := getJSON(ctx, engine, nativeAPI+"/containers/"+c.ID+"/json", &native)
	if errdefs.IsPermissionDenied(err) || errdefs.IsNotFound(err) {
		return false, nil
	}
	return native.IsInfra, err
}

// portsOfImage returns what an image exposes, which Podman leaves out of the description of a member.
// There are none if the image is gone, or if a proxy refuses to tell.
func portsOfImage(ctx context.Context, engine *client.Client, id string) (map[string]struct{}, error) {
	image, err := engine.ImageInspect(ctx, id)
	if errdefs.IsPermissionDenied(err) || errdefs.IsNotFound(err) {
		return nil, nil
	}
	if err != nil || image.Config == nil {
		return nil, err
	}
	return image.Config.ExposedPorts, nil
}
