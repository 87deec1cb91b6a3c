package hooks

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/core/model"
)

const idPlaceholder = "<id>"

// nomadID has the allocation in it. Each allocation of a job has its own address, ports and node.
var nomadID = regexp.MustCompile(`^_nomad-task-(([0-9a-f]{8})-[0-9a-f-]{27})-`)

// violation is a [model.Violation] with the message as the hook gave it, but for secrets.
type violation struct {
	model.Violation
	literal string
}

// keys include the literal message, since a short ID, such as "http", may be in it by chance.
func (v violation) keys() []violationKey {
	literal := v.Violation
	literal.Message = v.literal
	return []violationKey{keyOf(v.Violation), keyOf(literal)}
}

func (a *admission) violationOf(h Hook, in *Input, message string) violation {
	message = a.secrets.hide(message)
	return violation{
		Violation: model.Violation{
			Service: in.Service.Name, Namespace: model.NewScopedID(in.Service.Namespace, "").Namespace,
			Hook: h.Name, Mode: string(h.Mode), Message: withPlaceholders(message, in.Request),
		},
		literal: message,
	}
}

func (r Rejection) asViolation() string { return fmt.Sprintf("check %q rejected: %s", r.ID, r.Reason) }

// withPlaceholders takes from a message what tells one instance of a service from another.
func withPlaceholders(message string, req model.Request) string {
	type particular struct{ word, placeholder string }
	s, node := req.Service, req.Environment.Node
	particulars := []particular{{node.Address, "<node>"}}
	ids := []string{s.ID}
	if parent, isSidecar := model.ParentID(s.ID); isSidecar && s.Proxy != nil && parent != s.Proxy.DestinationServiceName {
		ids = append(ids, parent)
	}
	for _, id := range ids {
		if id != s.Name { // the name reads better, and is compared as an ID
			particulars = append(particulars, particular{id, idPlaceholder})
		}
	}
	for _, c := range s.Checks {
		particulars = append(particulars, particular{c.ID, "<check>"})
	}
	if allocation := nomadID.FindStringSubmatch(s.ID); allocation != nil {
		particulars = append(particulars, particular{s.Address, "<node>"}, particular{node.Name, "<node>"}, particular{strconv.Itoa(s.Port), "<port>"})
		message = replaceWord(message, s.ID, idPlaceholder)
		message = strings.NewReplacer(allocation[1], "<allocation>", allocation[2], "<allocation>").Replace(message)
	}
	slices.SortStableFunc(particulars, func(a, b particular) int { return cmp.Compare(len(b.word), len(a.word)) })
	for _, p := range particulars {
		message = replaceWord(message, p.word, p.placeholder)
	}
	return message
}

// replaceWord replaces word wherever it is not a part of a longer name, address or placeholder.
func replaceWord(text, word, replacement string) string {
	if word == "" || !strings.Contains(text, word) {
		return text
	}
	var result strings.Builder
	done := 0
	for from := 0; ; {
		at := strings.Index(text[from:], word)
		if at < 0 {
			return result.String() + text[done:]
		}
		start, end := from+at, from+at+len(word)
		before, _ := utf8.DecodeLastRuneInString(strings.TrimSuffix(text[:start], "."))
		after, _ := utf8.DecodeRuneInString(strings.TrimPrefix(text[end:], "."))
		if isInName(before) || isInName(after) || before == '<' && after == '>' {
			from = start + 1
			continue
		}
		result.WriteString(text[done:start] + replacement)
		done, from = end, end
	}
}

func isInName(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' || r == '-' }
