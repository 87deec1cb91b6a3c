package baseline

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/hooks"
	"github.com/policy-registrar/registrar/internal/testenv"
)

// denyTags denies each tag, and the caller's address, which the catalog does not show.
type denyTags struct{}

func (denyTags) Validate(_ context.Context, in *hooks.Input) (v hooks.Validation, _ error) {
	v.Deny = append(v.Deny, in.Service.Tags...)
	if in.Service.Port == 1 {
		v.Deny = append(v.Deny, in.Service.ID)
	}
	if in.Caller != nil && in.Caller.Address != "" {
		v.Deny = append(v.Deny, in.Caller.Address)
	}
	if in.Service.Name == "fails" {
		return v, errors.New("broken")
	}
	return v, nil
}

func listed(name string, tags ...string) Subject {
	req := model.Request{Service: model.Service{Name: name, Tags: tags}.WithDefaults()}
	return Subject{Listing: &model.Precedent{Request: req, Listed: true}}
}

func submitted(name, caller string, tags ...string) Subject {
	s := listed(name, tags...)
	s.Submission = &model.Precedent{Request: s.Listing.Request}
	s.Submission.Caller = &model.Caller{Address: caller}
	return s
}

func declared(name string, tags ...string) Subject {
	return Subject{Submission: submitted(name, "", tags...).Submission}
}

// exempted is the order of a hook from which every service is exempt.
const exempted = 1

func survey(t *testing.T, f *File, hook hooks.Hook, subjects ...Subject) (*Survey, error) {
	hook.Validator, hook.Baseline = denyTags{}, hooks.NewBaseline(f.Known())
	opts := hooks.Options{Hooks: []hooks.Hook{hook}}
	if hook.Order == exempted {
		opts.Exemptions = []hooks.Exemption{{Hook: hook.Name, Services: []string{"*"}, Reason: "for now"}}
	}
	chain, err := hooks.NewChain(opts)
	testenv.Must(t, err)
	return Take(t.Context(), chain, subjects)
}

// brief has "?" after an unseen name, and "*" after an entry that only a submission showed.
func brief(f *File) string {
	var words []string
	for _, s := range f.services() {
		words = append(words, s.Service+map[bool]string{true: "?"}[s.isUnseen])
		for _, e := range s.entries {
			words = append(words, e.Message+map[bool]string{true: "*"}[f.entries[e]])
		}
	}
	return strings.Join(words, " ")
}

func TestLaterRuns(t *testing.T) {
	inMode := func(name string, mode hooks.Mode) hooks.Hook {
		return hooks.Hook{Name: name, Settings: hooks.Settings{Mode: mode}}
	}
	ratchet := inMode("rule", hooks.Ratchet)
	waived := ratchet
	waived.Order = exempted
	withID := func(id string) []Subject {
		s := listed("web")
		s.Listing.Service.ID, s.Listing.Service.Port = id, 1
		return []Subject{s}
	}
	type all = []Subject
	unseen, known := all{listed("web", "a", "b")}, all{submitted("web", "ci", "a")}
	for _, c := range []struct {
		name         string
		first, later all
		hook         hooks.Hook
		add          bool
		want, lacks  string
	}{
		{"nothing changes", unseen, unseen, ratchet, false, "web? a b", ""},
		{"mended", unseen, all{listed("web", "b")}, ratchet, false, "web? b", ""},
		{"mended in one instance", unseen, all{listed("web", "b"), listed("web", "a")}, ratchet, false, "web? a b", ""},
		{"absent", unseen, all{listed("db")}, ratchet, false, "web? a b", ""},
		{"absent but declared", unseen, all{declared("web")}, ratchet, false, "web? a b", ""},
		{"mended in its file", all{declared("web", "a")}, all{declared("web")}, ratchet, false, "", ""},
		{"new", unseen, all{listed("web", "a", "b", "c"), listed("db", "d")}, ratchet, false, "web? a b", "dc"},
		{"new, with add", unseen, all{listed("web", "c"), listed("db", "d")}, ratchet, true, "db? d web? c", ""},
		{"narrowed", unseen, all{submitted("web", "ci", "a", "c")}, ratchet, false, "web a ci*", "c"},
		{"narrowed in warn", unseen, known, inMode("rule", hooks.Warn), false, "web a ci*", ""},
		{"one is still unseen", unseen, all{known[0], unseen[0]}, ratchet, false, "web? a b", ""},
		{"the submission is lost", known, all{listed("web")}, ratchet, false, "web ci*", ""},
		{"the submission is mended", known, all{submitted("web", "", "a")}, ratchet, false, "web a", ""},
		{"another caller", known, all{submitted("web", "x", "a")}, ratchet, false, "web a", "x"},
		{"another ID", withID("web"), withID("web-1"), ratchet, false, "web? <id>", ""},
		{"exempt", unseen, unseen, waived, false, "web? a b", ""},
		{"the hook is gone", unseen, all{listed("web")}, inMode("other", hooks.Ratchet), false, "web? a b", ""},
		{"the hook enforces", nil, unseen, inMode("rule", hooks.Enforce), true, "", ""},
		{"the hook is a release's", nil, unseen, inMode("fleet/rule", hooks.Ratchet), true, "", ""},
	} {
		var f File
		first, err := survey(t, &f, ratchet, c.first...)
		testenv.Must(t, err)
		f.Update(first, true)
		later, err := survey(t, &f, c.hook, c.later...)
		testenv.Must(t, err)
		before := brief(&f)
		u, lacks := f.Update(later, c.add), ""
		for _, e := range u.New {
			lacks += e.Message
		}
		if got := brief(&f); got != c.want || lacks != c.lacks || u.IsEmpty() != (got == before) {
			t.Errorf("%s: it is %q, not %q, after %+v", c.name, got, c.want, u)
		}
		if isAbsent := strings.HasPrefix(c.name, "absent"); isAbsent != (fmt.Sprint(u.Absent) == "[web]") {
			t.Errorf("%s: absent are %v", c.name, u.Absent)
		}
	}
}

func TestASurveyFailsWithAHookInAnyMode(t *testing.T) {
	for _, mode := range []hooks.Mode{hooks.Enforce, hooks.Ratchet, hooks.Warn, hooks.DryRun} {
		_, err := survey(t, &File{}, hooks.Hook{Name: "rule", Settings: hooks.Settings{Mode: mode}}, listed("web"), listed("fails"))
		testenv.WantError(t, err, `service "fails"`, "broken")
	}
}
