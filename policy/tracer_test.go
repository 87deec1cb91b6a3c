package policy

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/test/cases"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheTracerOnOPAsOwnCases(t *testing.T) {
	dir, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/open-policy-agent/opa").Output()
	testenv.Must(t, err)
	all, err := cases.Load(filepath.Join(strings.TrimSpace(string(dir)), "v1/test/cases/testdata/v1"))
	testenv.Must(t, err)
	programs, refused := 0, 0
	for _, tc := range all.Cases {
		data := map[string]any{}
		if tc.Data != nil {
			data = *tc.Data
		}
		p := bareProgram(data, tc.Modules...)
		if p == nil || p.analyse() != nil {
			continue
		}
		root := newRoot(ast.DefaultRootRef, data)
		tracer := p.newTracer(t.Context(), "p", root, map[string]any{})
		for rule := range p.reads {
			tracer.follow(rule, nil)
		}
		programs++
		err := errors.Join(root.misfits(), root.misspeltKeys(), tracer.unknownFields())
		if err != nil && tc.WantError == nil && tc.WantErrorCode == nil {
			t.Log(tc.Note, err)
			refused++
		}
	}
	// A dozen or so are there to show what OPA does with a wrong type.
	if programs < 2000 || refused > 15 {
		t.Errorf("it refuses the data of %d of %d programs", refused, programs)
	}
}
