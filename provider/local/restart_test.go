package local_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

func TestAProbedCheckKeepsItsStatusAcrossARestartAndIsProbedSoon(t *testing.T) {
	answers := make(chan int, 1)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case code := <-answers:
			w.WriteHeader(code)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(endpoint.Close)
	store := memory{}
	c := open(t, local.Options{Store: store})
	check := model.Check{ID: "k", HTTP: endpoint.URL, Interval: "1s", Timeout: "1h"}
	testenv.Must(t, c.Register(t.Context(), model.Service{Name: "web", Checks: []model.Check{check}}))
	answers <- http.StatusOK
	testenv.Eventually(t, "it passes", func() bool { return statuses(t, c) == "k=passing" })
	c.Close()

	c = open(t, local.Options{Store: store, Stored: store})
	if got := statuses(t, c); got != "k=passing" {
		t.Fatalf("after a restart: %s", got)
	}
	check.Interval = "1000h"
	testenv.Must(t, c.Register(t.Context(), model.Service{Name: "web", Checks: []model.Check{check}}))
	c.Close()

	c = open(t, local.Options{Store: store, Stored: store})
	testenv.Eventually(t, "a probe corrects the stored status", func() bool {
		select {
		case answers <- http.StatusInternalServerError:
		default:
		}
		return statuses(t, c) == "k=critical"
	})
}
