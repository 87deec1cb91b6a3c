package memory

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/admit"
	"github.com/policy-registrar/registrar/internal/testenv"
)

func keyOf(id string) model.Key { return model.NewKey("", "", id) }

// violator enters an instance of "web" that hooks rename to "x-web".
func violator(m *Memory, id string, tags ...string) {
	s := model.Service{ID: id, Name: "web", Tags: tags, Token: "secret", Checks: []model.Check{{ID: "alive", TTL: "1h"}}}
	s.Checks[0].Header = map[string][]string{"Authorization": {"Bearer secret"}}
	admitted := s
	admitted.Name = "x-web"
	req := model.Request{Service: s, Source: model.RequestSource{Kind: "gateway"}, Environment: model.Environment{Node: model.Node{Name: "n1"}}}
	m.Admitted(keyOf(id), admit.Submitted(req, admitted), model.Decision{Service: admitted, Violations: []model.Violation{{}}})
}

func wantIDs(t *testing.T, m *Memory, name, want string) {
	t.Helper()
	found, _ := m.Find(t.Context(), "default", []string{name})
	var ids []string
	for _, p := range found {
		ids = append(ids, p.Service.ID)
	}
	if got := strings.Join(ids, " "); got != want {
		t.Errorf("%s has %q, want %q", name, got, want)
	}
}

func TestWhatHasLeftIsKeptFor30Days(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Memory{}
		violator(m, "a")
		violator(m, "b", "other")
		m.Left(keyOf("a"))
		time.Sleep(Retention - time.Second)
		wantIDs(t, m, "web", "b a")
		wantIDs(t, m, "x-web", "b a")
		wantIDs(t, m, "Web", "")
		time.Sleep(time.Second)
		wantIDs(t, m, "web", "b")
	})
}

func TestOnlyAVersionThatBreaksNoRuleEndsThoseThatHaveLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := &Memory{}
		violator(m, "a", "old")
		m.Left(keyOf("a"))
		violator(m, "b", "new")
		time.Sleep(mendedAfter)
		wantIDs(t, m, "web", "b a")
		mended := model.Service{ID: "b", Name: "web", Checks: []model.Check{{ID: "alive", TTL: "1h"}}}
		m.Admitted(keyOf("b"), admit.Submitted(model.Request{Service: mended}, mended), model.Decision{Service: mended})
		wantIDs(t, m, "web", "a b")
		time.Sleep(mendedAfter)
		wantIDs(t, m, "web", "b")
	})
}

func TestChurnDoesNotGrowIt(t *testing.T) {
	m := &Memory{}
	for i := range 100 {
		violator(m, fmt.Sprint(i))
		m.Left(keyOf(fmt.Sprint(i)))
	}
	wantIDs(t, m, "web", "99")
	for i := range maxLeft + 100 {
		name := fmt.Sprint("once-", i)
		m.Listed(keyOf(name), admit.Observed(model.Service{ID: name, Name: name}, nil, nil, model.Node{}))
		m.Left(keyOf(name))
	}
	if len(m.instances) > maxLeft || len(m.byName) > maxLeft || m.left != len(m.instances) {
		t.Errorf("it has %d instances of %d names, and counts %d", len(m.instances), len(m.byName), m.left)
	}
}

func TestTheFileHasNoSecretOfAContainersLabels(t *testing.T) {
	m, path := &Memory{}, FileIn(t.TempDir())
	web := model.Service{ID: "a", Name: "web", Checks: []model.Check{{Args: []string{"sh", "-c", "login hunter22"}}}}
	labels := map[string]string{"SERVICE_CHECK_CMD": "login hunter22", "team": "shop"}
	req := model.Request{Service: web, Source: model.RequestSource{Attributes: map[string]any{"labels": labels}}}
	m.Admitted(keyOf("a"), model.Precedent{Request: req}, model.Decision{Service: web, Violations: []model.Violation{{}}})
	testenv.Must(t, m.save(path))
	if stored := string(testenv.ReadFile(t, path)); strings.Contains(stored, "hunter22") || !strings.Contains(stored, `"team":"shop"`) {
		t.Error(stored)
	}
}

func TestItOutlastsARestartWithoutSecrets(t *testing.T) {
	m, path := &Memory{}, FileIn(t.TempDir())
	violator(m, "a")
	m.Listed(keyOf("old"), admit.Observed(model.Service{ID: "old", Name: "old"}, nil, nil, model.Node{Name: "n1"}))
	ctx, stop := context.WithCancel(t.Context())
	stop()
	m.Keep(ctx, path, func(err error) { t.Error(err) })
	if strings.Contains(string(testenv.ReadFile(t, path)), "secret") {
		t.Error("the file has a secret")
	}
	for _, path := range []string{path, FileIn("testdata")} {
		next := &Memory{}
		testenv.Must(t, next.Load(path))
		wantIDs(t, next, "x-web", "a")
		wantIDs(t, next, "old", "old")
		if p := next.instances[keyOf("a")].precedent; p.Listed || p.Service.Checks[0].TTL != "1h" || p.Source.Kind != "gateway" || p.Environment.Node.Name != "n1" {
			t.Errorf("%s gives %+v", path, p)
		}
	}
	testenv.Must(t, os.Truncate(path, 20))
	testenv.WantError(t, (&Memory{}).Load(path), path)
}

func TestStoredLabelsFromProbesOpenWhole(t *testing.T) {
	m := &Memory{}
	testenv.Must(t, m.Load(FileIn("testdata/labelled")))
	labelled := m.instances[keyOf("db")].precedent.Labelled
	if len(labelled) != 1 || labelled[0].Tags[0] != "primary" || labelled[0].Meta["lag"] != "0" || labelled[0].Weights.Passing != 2 {
		t.Errorf("the labels are %+v", labelled)
	}
}
