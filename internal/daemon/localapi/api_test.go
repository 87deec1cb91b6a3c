package localapi_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/daemon/localapi"
	"github.com/policy-registrar/registrar/internal/testenv"
	"github.com/policy-registrar/registrar/provider/local"
)

func TestRequests(t *testing.T) {
	c, err := local.New(local.Options{})
	testenv.Must(t, err)
	t.Cleanup(c.Close)
	handler := localapi.Handler(c, func() model.Secret { return "" }, true)
	for _, step := range []struct {
		path, put string
		status    int
		want      string
	}{
		{"agent/service/register?replace-existing-checks", `{"ID": "web", "Name": "web", "Checks": [{"TTL": "1h"}]}`, 200, ""},
		{"agent/health/service/id/web", "", 503, `"CheckID":"service:web"`},
		{"health/service/web?passing", "", 200, "[]"},
		{"health/service/web?passing=False", "", 200, `"ID":"web"`},
		{"health/service/web?passing=maybe", "", 400, "passing"},
		{"health/service/web?ns=default&partition=default", "", 200, `"ID":"web"`},
		{"health/service/web?peer=other", "", 501, "peer"},
		{"health/service/web?partition=other", "", 501, "partition"},
	} {
		method, w := http.MethodGet, httptest.NewRecorder()
		if step.put != "" {
			method = http.MethodPut
		}
		handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, "/v1/"+step.path, strings.NewReader(step.put)))
		if w.Code != step.status || !strings.Contains(w.Body.String(), step.want) {
			t.Errorf("%s: %d %.80s", step.path, w.Code, w.Body)
		}
	}
}
