package report

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/policy-registrar/registrar/core/model"
)

var (
	severityStyles = map[severity]Style{notice: Faint, warning: Yellow, refusal: Red, failure: Red}
	opSigns        = map[model.Op]string{model.OpRegister: "+", model.OpUpdate: "~", model.OpDeregister: "-"}
	opStyles       = map[model.Op]Style{model.OpRegister: Green, model.OpUpdate: Yellow, model.OpDeregister: Red}
	opsDone        = map[model.Op]string{model.OpRegister: "registered", model.OpUpdate: "updated", model.OpDeregister: "deregistered"}
)

func keyOf(id model.ScopedID) model.Key { return model.NewKey(id.Node, id.Namespace, id.ID) }

func (o Outcome) print(p *Printer) {
	actions := map[model.Key][]model.Action{}
	for _, action := range o.Actions {
		actions[keyOf(action.ScopedID())] = append(actions[keyOf(action.ScopedID())], action)
	}
	for _, s := range o.Services {
		var own []model.Action
		if s.State != model.StateConflict && s.State != model.StateDenied && (s.Decision != nil || removes(actions[keyOf(s.ScopedID())])) {
			own = actions[keyOf(s.ScopedID())]
			delete(actions, keyOf(s.ScopedID()))
		}
		o.printService(p, s, own)
	}
	for _, action := range o.Actions {
		if actions[keyOf(action.ScopedID())] != nil && action.Error != "" {
			p.Line(Red, "! %s: failed to %s: %s", action.ScopedID(), action.Op, action.Error)
		} else if actions[keyOf(action.ScopedID())] != nil {
			p.Line(opStyles[action.Op], "%s %s: %s", opSigns[action.Op], action.ScopedID(), o.verb(action.Op))
		}
	}
	for _, f := range o.general() {
		p.Line(severityStyles[f.severity], "%s: %s", f.label, model.Problem{Origin: f.origin, Line: f.line, Message: f.message})
	}
	p.Line(Bold, "%s", o.summary())
}

func removes(actions []model.Action) bool {
	return len(actions) > 0 && actions[0].Op == model.OpDeregister
}

func (o Outcome) verb(op model.Op) string {
	if o.Job == Apply {
		return opsDone[op]
	}
	return "to " + string(op)
}

func (o Outcome) printService(p *Printer, s model.Status, actions []model.Action) {
	findings := findingsOf(s)
	var edits []model.Change
	if s.Decision != nil {
		edits = s.Decision.Changes
	}
	if len(findings)+len(actions) == 0 && (o.Job != Check || len(edits) == 0) {
		return
	}

	sign, style, state := " ", Plain, string(s.State)
	switch {
	case slices.ContainsFunc(findings, func(f finding) bool { return f.severity >= refusal }):
		sign, style = "!", Red
	case len(actions) > 0:
		sign, style, state = opSigns[actions[0].Op], opStyles[actions[0].Op], o.verb(actions[0].Op)
	case o.Job == Check:
		sign, style, state = "=", Green, "allowed"
		if len(edits) > 0 {
			sign, style, state = "~", Yellow, "allowed, rewritten"
		}
	case s.State == model.StateSynced:
		sign, state, edits = "=", "unchanged", nil
	}
	var place string
	if s.Entry != nil {
		place = "  (" + s.Entry.Place() + ")"
	}
	p.Line(style, "%s %s: %s%s", sign, s.ScopedID(), state, place)

	if len(actions) > 0 && actions[0].Op == model.OpRegister {
		p.Line(Plain, "    %s", Describe(s.Decision.Service))
	}
	for _, action := range actions {
		p.Changes("    ", action.Changes)
		if len(action.Changes) > 0 && len(edits) > 0 {
			p.Line(Faint, "    hooks changed the definition:")
		}
	}
	p.Changes("    ", edits)
	for _, f := range findings {
		if f.label == "retained" && s.Decision != nil && s.Reason == s.Decision.Reason() {
			f.message = "left registered as it was"
		}
		p.Line(severityStyles[f.severity], "    %s: %s", f.label, f.text())
	}
}

// Describe gives a service in one line.
func Describe(s model.Service) string {
	text := fmt.Sprintf("%s at %s", s.Name, s.Endpoint())
	if len(s.Tags) > 0 {
		text += ", tags " + strings.Join(s.Tags, " ")
	}
	if len(s.Checks) > 0 {
		text += ", " + Count(len(s.Checks), "check")
	}
	if s.Sidecar() != nil {
		text += ", a sidecar"
	}
	return text
}

func (o Outcome) summary() string {
	counts := map[string]int{}
	written := map[model.Key]bool{}
	for _, action := range o.Actions {
		if action.Error == "" {
			counts[string(action.Op)]++
			written[keyOf(action.ScopedID())] = true
		}
	}
	services, unchanged := 0, 0
	for _, s := range o.Services {
		if s.Entry != nil {
			services++
		}
		if s.State == model.StateSynced && !written[keyOf(s.ScopedID())] {
			unchanged++
			if s.Decision != nil && len(s.Decision.Changes) > 0 {
				counts["rewritten"]++
			}
		}
	}
	for _, f := range o.findings() {
		counts[f.label]++
	}

	var parts []string
	if o.Job == Check {
		parts = append(parts, fmt.Sprintf("%d allowed (%d rewritten)", unchanged, counts["rewritten"]))
	} else {
		for _, op := range []model.Op{model.OpRegister, model.OpUpdate, model.OpDeregister} {
			parts = append(parts, fmt.Sprintf("%d %s", counts[string(op)], o.verb(op)))
		}
		parts = append(parts, fmt.Sprintf("%d unchanged", unchanged))
	}
	for _, state := range []model.State{model.StateDenied, model.StateRetained, model.StateConflict, model.StatePending, model.StateWithdrawn} {
		if n := o.countState(state); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, strings.Replace(string(state), "conflict", "in conflict", 1)))
		}
	}
	for _, pair := range [][2]string{{"check rejected", "rejected check"}, {"warning", "warning"}, {"error", "error"}} {
		if n := counts[pair[0]]; n > 0 {
			parts = append(parts, Count(n, pair[1]))
		}
	}
	line := Count(services, "service") + ": " + strings.Join(parts, ", ")
	if o.Job == Apply && len(o.Actions) == 0 {
		line += "; nothing written"
	}
	if o.Job != Check && o.countState(model.StateWithdrawn) > 0 && !slices.ContainsFunc(o.Sources, func(s model.SourceStatus) bool { return !s.Complete }) {
		line += "; --prune removes what is withdrawn"
	}
	return line
}

func (o Outcome) countState(state model.State) (n int) {
	for _, s := range o.Services {
		if s.State == state {
			n++
		}
	}
	return n
}

// FormatDecision returns one decision as check would show it on w.
func FormatDecision(w io.Writer, d model.Decision) []byte {
	state := map[model.Verdict]model.State{model.Allow: model.StateSynced, model.Deny: model.StateDenied, model.Error: model.StateFailing}[d.Verdict]
	var text bytes.Buffer
	p := NewPrinter(w)
	p.Reset(&text)
	Outcome{Job: Check}.printService(p, model.Status{ID: d.ID, Namespace: d.ScopedID().Namespace, Node: d.Node, State: state, Entry: &model.Entry{Origin: d.Origin}, Decision: &d}, nil)
	if p.Buffered() == 0 {
		p.Line(Green, "= %s: allowed  (%s)", d.ScopedID(), d.Origin)
	}
	_ = p.Flush() // into memory
	return text.Bytes()
}
