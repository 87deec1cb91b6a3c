package hooks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/policy-registrar/registrar/core/model"
)

const idPlaceholder, checkPlaceholder, nodePlaceholder = "<id>", "<check>", "<node>"

// nomadID has the allocation in it. Each allocation of a job has its own address, ports and node.
var nomadID = regexp.MustCompile(`^_nomad-task-(([0-9a-f]{8})-[0-9a-f-]{27})-`)

// violation is a [model.Violation] with the other wordings under which it may be known.
type violation struct {
	model.Violation
	// These are never shown, since they hide only credentials. unhidden is otherwise the Message, and literal the
	// message as the hook gave it. onAnyNode is set if the node is not known, as in a check of files. It takes the
	// service's own address for the node's.
	unhidden, literal, onAnyNode string
}

func (v violation) keys() (keys []violationKey) {
	for _, message := range []string{v.Message, v.unhidden, v.literal, v.onAnyNode} {
		if worded := v.Violation; message != "" {
			worded.Message = message
			keys = append(keys, keyOf(worded))
		}
	}
	return keys
}

// wording makes violations of what one hook has said of one input.
type wording struct {
	admission *admission
	hook      Hook
	in        *Input
	// saidOfOtherIDs is what the hook says if the service and its checks have other IDs. It is nil until that is asked.
	saidOfOtherIDs map[string]bool
}

func (w *wording) ofDenial(ctx context.Context, text string) violation {
	s, node := w.in.Service, w.in.Environment.Node
	literal, ids := w.admission.secrets.hideCredentials(text), idsOf(s)
	if withPlaceholders(literal, s, node, nil) != withPlaceholders(literal, s, node, ids) && w.hasIDByChance(ctx, text) {
		ids = nil
	}
	unhidden := withPlaceholders(literal, s, node, ids)
	message := withPlaceholders(w.admission.secrets.hide(text), s, node, ids)
	if message != unhidden { // a short digest keeps apart what hiding would merge
		message = fmt.Sprintf("%s #%.2x", message, sha256.Sum256([]byte(unhidden)))
	}
	v := violation{unhidden: unhidden, literal: literal, Violation: model.Violation{
		Service: s.Name, Namespace: model.NewScopedID(s.Namespace, "").Namespace, Hook: w.hook.Name, Mode: string(w.hook.Mode), Message: message,
	}}
	if node.Address == "" {
		v.onAnyNode = replaceWord(unhidden, s.Address, nodePlaceholder)
	}
	return v
}

func (w *wording) ofRejection(ctx context.Context, r Rejection) violation {
	v := w.ofDenial(ctx, r.Reason)
	for _, message := range []*string{&v.Message, &v.unhidden, &v.literal, &v.onAnyNode} {
		if *message != "" || message == &v.Message {
			*message = Rejection{ID: checkPlaceholder, Reason: *message}.asViolation()
		}
	}
	return v
}

func (r Rejection) asViolation() string { return fmt.Sprintf("check %q rejected: %s", r.ID, r.Reason) }

// hasIDByChance reports whether a text that seems to have an ID in it stays the same for other IDs, as one about the tag
// "blue" does for the instance "blue". The hook is not asked if it only enforces and nobody counts, or about IDs that Consul or Nomad made up.
func (w *wording) hasIDByChance(ctx context.Context, text string) bool {
	ids, rest := idsOf(w.in.Service), text
	for _, id := range slices.Backward(ids) { // a check's ID may have the service's in it
		if strings.HasPrefix(id.word, "service:") || strings.HasPrefix(id.word, "_nomad-") {
			rest = replaceWord(rest, id.word, "")
		}
	}
	isCompared := w.hook.Mode != Enforce || w.admission.request.CountsViolations
	if !isCompared || !slices.ContainsFunc(ids, func(id particular) bool { return strings.Contains(rest, id.word) }) {
		return false
	}
	if w.saidOfOtherIDs == nil {
		other := w.in.Service
		other.ID, other.Checks = "x"+other.ID, slices.Clone(other.Checks)
		for i := range other.Checks {
			other.Checks[i].ID = "x" + other.Checks[i].ID
		}
		if other.Proxy != nil {
			other.Proxy = new(*other.Proxy)
			other.Proxy.DestinationServiceID = "x" + other.Proxy.DestinationServiceID
		}
		v, _ := call(ctx, w.admission, w.hook, w.in.with(other), w.hook.Validator.Validate) // after an error every ID counts as one
		w.saidOfOtherIDs = setOf(v.Deny)
		for _, r := range v.RejectChecks {
			w.saidOfOtherIDs[r.Reason] = true
		}
	}
	return w.saidOfOtherIDs[text]
}

// particular is a word that tells one instance of a service from another.
type particular struct{ word, placeholder string }

// idsOf leaves out an ID that is the service's name, which reads better and is compared as an ID.
func idsOf(s model.Service) (ids []particular) {
	if s.ID != s.Name {
		ids = append(ids, particular{s.ID, idPlaceholder})
	}
	if parent, isSidecar := model.ParentID(s.ID); isSidecar && s.Proxy != nil && parent != s.Proxy.DestinationServiceName {
		ids = append(ids, particular{parent, idPlaceholder})
	}
	for _, c := range s.Checks {
		ids = append(ids, particular{c.ID, checkPlaceholder})
	}
	return ids
}

// withPlaceholders takes from a message some IDs, the node's address, and what Nomad gives each allocation.
func withPlaceholders(message string, s model.Service, node model.Node, ids []particular) string {
	particulars := append([]particular{{node.Address, nodePlaceholder}}, ids...)
	allocation := nomadID.FindStringSubmatch(s.ID)
	if allocation != nil {
		particulars = append(particulars, particular{s.Address, nodePlaceholder}, particular{node.Name, nodePlaceholder}, particular{strconv.Itoa(s.Port), "<port>"})
	}
	slices.SortStableFunc(particulars, func(a, b particular) int { return cmp.Compare(len(b.word), len(a.word)) })
	for _, p := range particulars {
		message = replaceWord(message, p.word, p.placeholder)
	}
	if allocation != nil {
		message = strings.NewReplacer(allocation[1], "<allocation>", allocation[2], "<allocation>").Replace(message)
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
