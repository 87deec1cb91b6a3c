package why

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/policy-registrar/registrar/internal/consulapi"
	"github.com/policy-registrar/registrar/internal/fleet"
	"github.com/policy-registrar/registrar/internal/support/redact"
)

// readRefusals tries the ways to the refusals of a name. It takes the first that has them all, or else the first that works.
func (in *inquiry) readRefusals(ctx context.Context, q Question) (Excerpt, error) {
	if err := q.Authorize(ctx, in.client); err != nil {
		return Excerpt{}, err
	}
	var best *Excerpt
	var failures []string
	for _, way := range []func(context.Context, Question) (Excerpt, error){in.askGateway, in.askFleet} {
		switch excerpt, err := way(ctx, q); {
		case err != nil:
			failures = append(failures, "refusals: "+redact.Text(err.Error()))
		case len(excerpt.Unseen) == 0:
			return excerpt, nil
		case best == nil:
			best = &excerpt
		}
	}
	if best != nil {
		return *best, nil
	}
	own, err := in.Local(ctx)
	if err != nil {
		return Excerpt{Unseen: append(failures, "refusals on this host: "+redact.Text(err.Error()))}, nil
	}
	listing := Listing{Unseen: []string{outsideFleet}}
	if own.Fleet != nil {
		listing.Unseen = []string{"refusals on other nodes: " + setGateway}
	}
	listing.setOwn(own)
	return listing.Excerpt(ctx, in.client, q)
}

const setGateway = "set CONSUL_HTTP_ADDR to a registrar's gateway, which tells them to any token that may read the service"

func (in *inquiry) askGateway(ctx context.Context, q Question) (excerpt Excerpt, _ error) {
	if !in.Agent.IsGateway() {
		return excerpt, errors.New("the address is that of a plain agent; " + setGateway)
	}
	query := consulapi.Query("name", q.Name, "ns", q.Namespace)
	_, err := in.client.Read(ctx, consulapi.Leader, Route, query, &excerpt)
	if consulapi.Status(err) == http.StatusNotFound || err == nil && excerpt.Lists == nil {
		err = errors.New("the gateway is of an older release, which does not tell them; upgrade it")
	}
	return excerpt, err
}

func (in *inquiry) askFleet(ctx context.Context, q Question) (Excerpt, error) {
	reader := FleetReader{Fleet: fleet.Fleet{Settings: in.Fleet, KV: in.client}}
	listing, err := reader.Read(ctx)
	if err != nil {
		return Excerpt{}, err
	} else if len(listing.Lists) == 0 {
		return Excerpt{}, fmt.Errorf("no fleet publishes any under the prefix %q", in.Fleet.Prefix)
	}
	return listing.Excerpt(ctx, in.client, q)
}
