package cases

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/config"
	"github.com/policy-registrar/registrar/internal/support/jsontree"
	"github.com/policy-registrar/registrar/policy"
)

// Update is what has changed in one case.
type Update struct {
	Name    string   `json:"name"`
	File    string   `json:"file"`
	Line    int      `json:"line"`
	Changes []string `json:"changes"`
}

var errChanged = errors.New("the file has changed since it was read")

// UpdateFile makes the cases of one file that have failed expect what they got. results are those of
// the cases' runs, and are brought up to date. The file changes at once or not at all.
func UpdateFile(ran []Case, results []policy.TestResult) (updates []Update) {
	revisions := map[int][]revision{}
	for i, c := range ran {
		switch unknown := unknownField("result", c.result, reflect.TypeFor[model.Service]()); {
		case results[i].Passed:
		case c.decision == nil:
			results[i].Detail += "\nnot updated: the case itself must be mended"
		case unknown != "":
			results[i].Detail += "\nnot updated: a service has no field " + unknown
		case hasFailure(*c.decision):
			results[i].Detail += "\nnot updated: a failure, such as a timeout, is never written as what is expected"
		default:
			revisions[c.index] = c.revise(observe(*c.decision))
		}
	}
	if len(revisions) == 0 {
		return nil
	}
	written, err := rewrite(ran, revisions)
	for i, c := range ran {
		if err == nil {
			results[i].Line = written[c.index].At.Start.Line
		}
		if revisions[c.index] == nil {
			continue
		} else if err != nil {
			results[i].Detail += "\nnot updated: " + err.Error()
			continue
		}
		update := Update{Name: c.Name, File: results[i].File, Line: results[i].Line}
		for _, r := range revisions[c.index] {
			update.Changes = append(update.Changes, r.shown...)
		}
		if d := c.decision; d.Verdict == model.Deny && c.Verdict != string(model.Deny) { // its author must see what is being accepted
			update.Changes = append(update.Changes, "denied: "+d.Reason())
		}
		updates, results[i].Passed, results[i].Detail = append(updates, update), true, ""
	}
	return updates
}

// unknownField returns the path of an expectation that no value of a type can meet, or "". As null it could never fail.
func unknownField(path string, want any, typ reflect.Type) string {
	switch want := want.(type) {
	case []any:
		for i := 0; i < len(want) && typ.Kind() == reflect.Slice; i++ {
			if unknown := unknownField(fmt.Sprintf("%s[%d]", path, i), want[i], typ.Elem()); unknown != "" {
				return unknown
			}
		}
	case map[string]any:
		for _, name := range namesOf(want) {
			if member := jsontree.MemberType(typ, name); member != nil {
				if unknown := unknownField(path+"."+name, want[name], member); unknown != "" {
					return unknown
				}
			} else if want[name] != nil && (typ.Kind() == reflect.Struct || typ.Kind() == reflect.Pointer) {
				return path + "." + name
			}
		}
	}
	return ""
}

// hasFailure also finds the failure of a hook in the mode dryrun, which leaves the verdict alone.
func hasFailure(d model.Decision) bool {
	return d.Verdict == model.Error ||
		slices.ContainsFunc(d.DryRun, func(m model.Message) bool { return strings.HasPrefix(m.Relative().Message, "would fail: ") })
}

// rewrite replaces the file once its new text has been read back and found to hold. It returns the cases of that text.
func rewrite(ran []Case, revisions map[int][]revision) (written []Case, _ error) {
	path, err := filepath.EvalSymlinks(ran[0].At.Filename)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err == nil {
		content, err = revisedFile(content, revisions)
	}
	if err != nil {
		return nil, err
	}
	err = replaceFile(path, content, func(draft string) (err error) {
		if written, _, err = decode(draft); err != nil {
			return fmt.Errorf("the new text would not load: %w", err)
		}
		for _, c := range ran {
			if c.index >= len(written) || written[c.index].Name != c.Name {
				return errChanged
			} else if revisions[c.index] != nil && len(written[c.index].compare(*c.decision)) > 0 {
				return fmt.Errorf("case %q would still fail; edit it by hand", c.Name)
			}
		}
		return nil
	})
	return written, err
}

// revisedFile takes the revisions by the index of their block. It keeps the encoding and the line ends.
func revisedFile(content []byte, revisions map[int][]revision) ([]byte, error) {
	form := encodingOf(content)
	content, err := form.NewDecoder().Bytes(content)
	if err != nil {
		return nil, err
	}
	s := splicer{source: string(content), newline: "\n"}
	endsInCR := !strings.Contains(s.source, "\n") // which HCL does not read
	if endsInCR {
		s.source = strings.ReplaceAll(s.source, "\r", "\n")
	} else if 2*strings.Count(s.source, "\r\n") > strings.Count(s.source, "\n") {
		s.newline = "\r\n"
	}
	file, diagnostics := hclsyntax.ParseConfig([]byte(s.source), "the file", hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, config.Errors(diagnostics)
	}
	var out bytes.Buffer
	at := 0
	for i, block := range file.Body.(*hclsyntax.Body).Blocks {
		if revisions[i] == nil {
			continue
		}
		revised := s.block(block, revisions[i])
		if old := s.textOf(block.Range()); string(hclwrite.Format([]byte(old))) == old { // what was aligned stays so
			revised = string(hclwrite.Format([]byte(revised)))
		}
		out.WriteString(s.source[at:block.Range().Start.Byte] + revised)
		at = block.Range().End.Byte
	}
	content = append(out.Bytes(), s.source[at:]...)
	if endsInCR {
		content = bytes.ReplaceAll(content, []byte("\n"), []byte("\r"))
	}
	return form.NewEncoder().Bytes(content)
}

func encodingOf(content []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(content, []byte(byteOrderMark)):
		return unicode.UTF8BOM
	case bytes.HasPrefix(content, []byte{0xFF, 0xFE}):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(content, []byte{0xFE, 0xFF}):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return encoding.Nop
}

// replaceFile writes a hidden draft with the file's mode, and gives it the file's name if accept agrees.
func replaceFile(path string, content []byte, accept func(draft string) error) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".registrar-update-*.tmp")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // after the rename there is none
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Chmod(info.Mode().Perm()), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := accept(draft.Name()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
