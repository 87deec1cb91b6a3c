package main

import (
	"slices"
	"testing"

	"github.com/policy-registrar/registrar/wasm/guest"
)

func request(host string) guest.Input {
	return guest.Input{
		Service: guest.Service{Name: "web", Meta: map[string]string{"host": host, "path": "/shop"}},
		Params:  guest.Values{"domain": "example.com"},
	}
}

func TestRoute(t *testing.T) {
	edit, err := route(request("www.example.com"))
	want := []string{"traefik.enable=true", "traefik.http.routers.web.rule=Host(`www.example.com`) && PathPrefix(`/shop`)"}
	if err != nil || !slices.Equal(edit.AddTags, want) {
		t.Errorf("got %q, %v; want %q", edit.AddTags, err, want)
	}
}

func TestGuard(t *testing.T) {
	for host, denials := range map[string]int{"": 0, "example.com": 0, "a.example.com": 0, "badexample.com": 1, "x`) || Host(`a.example.com": 1} {
		if v, err := guard(request(host)); err != nil || len(v.Deny) != denials {
			t.Errorf("%q: got %q, %v; want %d denials", host, v.Deny, err, denials)
		}
	}
}
