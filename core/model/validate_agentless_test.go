package model_test

import (
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
)

func TestACheckWithoutAnAgentNamesItsHost(t *testing.T) {
	for _, c := range []struct {
		check model.Check
		want  string
	}{
		{model.Check{TCP: ":5432"}, `check "c": tcp names no host`},
		{model.Check{HTTP: "http://:80/health"}, "http names no host"},
		{model.Check{GRPC: ":1/db"}, "grpc names no host"},
		{model.Check{GRPC: "/db"}, "grpc names no host"},
		{model.Check{GRPC: "grpc://h:1"}, "with no scheme"},
		{model.Check{TCP: "localhost:5432"}, ""},
		{model.Check{TCP: "[::1]:5432"}, ""},
		{model.Check{HTTP: "http://127.0.0.1/"}, ""},
		{model.Check{GRPC: "h:1/db"}, ""},
	} {
		c.check.ID, c.check.Interval = "c", "1s"
		s := model.Service{Name: "db", Checks: []model.Check{c.check}}.WithDefaults()
		if err := s.Validate(); err != nil {
			t.Errorf("%+v on an agent: %v", c.check, err)
		}
		_, err := model.Request{Environment: model.Environment{Agentless: true, Node: model.Node{Name: "n"}}}.ValidateAdmitted(s)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v, want %q", c.check, err, c.want)
		}
	}
}
