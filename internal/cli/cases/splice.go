package cases

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// splicer gives expressions new values, and copies the text of all that stays. hclwrite cannot: it replaces an attribute whole.
type splicer struct {
	source string
	// newline ends the lines that are added.
	newline string
}

// item is a member of a list or an object, with the text around it that goes where it goes.
type item struct {
	// lead has the comments above it. beforeComma and tail have those after it, and tail the end of its line.
	lead, text, beforeComma, tail string
	hasComma                      bool
}

const inlineComments = `(?:[ \t]*/\*(?:[^*]|\*+[^*/])*\*+/)*`

var (
	upToComma = regexp.MustCompile(`^(?:\s|(?:#|//)[^\n]*\n|/\*(?:[^*]|\*+[^*/])*\*+/)*,`)
	upToEnd   = regexp.MustCompile(`^` + inlineComments + `[ \t]*(?:(?:#|//)[^\n]*)?\r?\n`)
	upToNext  = regexp.MustCompile(`^` + inlineComments)
)

func (s splicer) textOf(r hcl.Range) string { return s.source[r.Start.Byte:r.End.Byte] }

// indentAt returns the indentation of the line that has the offset.
func (s splicer) indentAt(offset int) string {
	line := s.source[strings.LastIndexByte(s.source[:offset], '\n')+1 : offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

func (s splicer) render(value any, indent string) string {
	return strings.ReplaceAll(render(value, indent), "\n", s.newline)
}

// expression returns the text of an expression whose value is to change from old to revised.
func (s splicer) expression(expr hclsyntax.Expression, old, revised any) string {
	if reflect.DeepEqual(old, revised) {
		return s.textOf(expr.Range())
	}
	switch expr := expr.(type) {
	case *hclsyntax.ParenthesesExpr:
		return s.within(expr.Range(), expr.Expression, old, revised)
	case *hclsyntax.TupleConsExpr:
		before, _ := old.([]any)
		if after, ok := revised.([]any); ok && len(before) == len(expr.Exprs) {
			return s.list(expr, before, after)
		}
	case *hclsyntax.ObjectConsExpr:
		before, _ := old.(map[string]any)
		if after, ok := revised.(map[string]any); ok {
			return s.object(expr, before, after)
		}
	}
	return s.render(revised, s.indentAt(expr.Range().Start.Byte))
}

// within returns the text of a range, in which one expression changes.
func (s splicer) within(whole hcl.Range, expr hclsyntax.Expression, old, revised any) string {
	at := expr.Range()
	return s.source[whole.Start.Byte:at.Start.Byte] + s.expression(expr, old, revised) + s.source[at.End.Byte:whole.End.Byte]
}

func (s splicer) list(expr *hclsyntax.TupleConsExpr, old, revised []any) string {
	var ranges []hcl.Range
	for _, member := range expr.Exprs {
		ranges = append(ranges, member.Range())
	}
	b := s.split(expr.Range(), ranges)
	// An item that is edited keeps its comments. One that takes another's place does only if nothing has moved.
	olds := pair(len(revised), len(old),
		func(i, j int) bool { return reflect.DeepEqual(revised[i], old[j]) },
		func(i, j int) bool { return haveOneID(revised[i], old[j]) })
	hasMoved := false
	for i, j := range olds {
		hasMoved = hasMoved || j >= 0 && j != i
	}
	for i := 0; !hasMoved && i < min(len(old), len(revised)); i++ {
		olds[i] = i
	}
	var items []item
	for i, j := range olds {
		if j < 0 {
			items = append(items, b.newItem(s.render(revised[i], b.indent)))
			continue
		}
		kept := b.items[j]
		kept.text = s.expression(expr.Exprs[j], old[j], revised[i])
		items = append(items, kept)
	}
	return b.join(items)
}

func (s splicer) object(expr *hclsyntax.ObjectConsExpr, old, revised map[string]any) string {
	var ranges []hcl.Range
	for _, member := range expr.Items {
		ranges = append(ranges, hcl.RangeBetween(member.KeyExpr.Range(), member.ValueExpr.Range()))
	}
	b := s.split(expr.Range(), ranges)
	var items []item
	for i, member := range expr.Items {
		name := keyOf(member)
		if value, stays := revised[name]; stays {
			kept := b.items[i]
			kept.text = s.within(ranges[i], member.ValueExpr, old[name], value)
			items = append(items, kept)
		}
	}
	for _, name := range namesOf(revised) {
		if _, isOld := old[name]; !isOld {
			items = append(items, b.newItem(renderKey(name)+" = "+s.render(revised[name], b.indent)))
		}
	}
	return b.join(items)
}

func keyOf(member hclsyntax.ObjectConsItem) string {
	key, _ := member.KeyExpr.Value(nil)
	if key, err := convert.Convert(key, cty.String); err == nil && key.IsKnown() && !key.IsNull() {
		return key.AsString()
	}
	return ""
}

// brackets is the text of a list or an object, in pieces.
type brackets struct {
	// open has the rest of the bracket's line if no item is on it. close has all that follows the last item.
	open, close string
	items       []item
	isList      bool
	// indent is that of an item on a line of its own. newline is empty if items share the opening line.
	indent, newline string
}

func (s splicer) split(whole hcl.Range, members []hcl.Range) brackets {
	at := whole.Start.Byte + 1
	take := func(pattern *regexp.Regexp) string {
		found := pattern.FindString(s.source[at:whole.End.Byte])
		at += len(found)
		return found
	}
	b := brackets{isList: s.source[at-1] == '[', indent: s.indentAt(at)}
	b.open = s.source[at-1 : at]
	if rest := take(upToEnd); rest != "" {
		b.open, b.newline, b.indent = b.open+rest, s.newline, b.indent+"  "
		if len(members) > 0 {
			b.indent = s.indentAt(members[0].Start.Byte)
		}
	}
	for _, member := range members {
		it := item{lead: s.source[at:member.Start.Byte]}
		at = member.End.Byte
		it.beforeComma, it.hasComma = strings.CutSuffix(take(upToComma), ",")
		if it.tail = take(upToEnd); it.tail == "" && !it.hasComma {
			it.tail = take(upToNext)
		}
		b.items = append(b.items, it)
	}
	b.close = s.source[at:whole.End.Byte]
	return b
}

func (b brackets) newItem(text string) item {
	return item{text: text, tail: b.newline, hasComma: b.newline != "" && (b.isList || len(b.items) > 0 && b.items[0].hasComma)}
}

// join writes the items between the brackets, with the commas and the spaces that their new places need.
func (b brackets) join(items []item) string {
	firstLead, endsInComma, closing := "", b.isList && b.newline != "", b.close
	if n := len(b.items); n > 0 {
		first := b.items[0].lead
		firstLead, endsInComma = first[:len(first)-len(strings.TrimLeft(first, " \t"))], b.items[n-1].hasComma
	} else if !b.isList && b.newline == "" {
		firstLead, closing = " ", " "+strings.TrimLeft(closing, " ")
	}
	if len(items) == 0 && b.newline == "" {
		closing = strings.TrimLeft(closing, " ")
	}
	var out strings.Builder
	out.WriteString(b.open)
	for i, it := range items {
		switch {
		case strings.HasSuffix(out.String(), "\n"):
			if b.newline != "" && strings.Trim(it.lead, " ") == "" && len(it.lead) < 2 {
				it.lead = b.indent
			}
		case i == 0:
			it.lead = firstLead + strings.TrimLeft(it.lead, " \t")
		default:
			it.lead = cmp.Or(it.lead, " ")
		}
		if i == len(items)-1 {
			it.hasComma = endsInComma
		} else if b.isList || !strings.HasSuffix(it.tail, "\n") {
			it.hasComma = true
		}
		out.WriteString(it.lead + it.text + it.beforeComma)
		if it.hasComma {
			out.WriteByte(',')
		}
		out.WriteString(it.tail)
	}
	return out.String() + closing
}

// attribute returns the text of an attribute after its revision. A comment whose place has gone moves above it.
func (s splicer) attribute(attribute *hclsyntax.Attribute, r revision) string {
	revised := s.within(attribute.SrcRange, attribute.Expr, r.old, r.new)
	kept := commentsIn(revised)
	var above strings.Builder
	for _, comment := range commentsIn(s.textOf(attribute.SrcRange)) {
		if i := slices.Index(kept, comment); i >= 0 {
			kept = slices.Delete(kept, i, i+1)
		} else {
			above.WriteString(comment + s.newline + s.indentAt(attribute.SrcRange.Start.Byte))
		}
	}
	return above.String() + revised
}

func commentsIn(text string) (comments []string) {
	tokens, _ := hclsyntax.LexConfig([]byte(text+"\n"), "", hcl.InitialPos) // the whole file is parsed before and after
	for _, token := range tokens {
		if token.Type == hclsyntax.TokenComment {
			comments = append(comments, strings.TrimRight(string(token.Bytes), "\r\n"))
		}
	}
	return comments
}

// block returns the text of a case block after its revisions. An attribute that it lacks goes last.
func (s splicer) block(block *hclsyntax.Block, revisions []revision) string {
	var out strings.Builder
	at, added := block.Range().Start.Byte, ""
	startOf := func(r revision) int {
		if attribute := block.Body.Attributes[r.attribute]; attribute != nil {
			return attribute.SrcRange.Start.Byte
		}
		return -1
	}
	for _, r := range slices.SortedFunc(slices.Values(revisions), func(a, b revision) int { return startOf(a) - startOf(b) }) {
		attribute := block.Body.Attributes[r.attribute]
		if attribute == nil {
			indent := s.indentAt(max(startOf(revision{attribute: "verdict"}), 0))
			added += indent + r.attribute + " = " + s.render(r.new, indent) + s.newline
			continue
		}
		out.WriteString(s.source[at:attribute.SrcRange.Start.Byte] + s.attribute(attribute, r))
		at = attribute.SrcRange.End.Byte
	}
	lastLine := max(at, strings.LastIndexByte(s.source[:block.CloseBraceRange.Start.Byte], '\n')+1)
	return out.String() + s.source[at:lastLine] + added + s.source[lastLine:block.Range().End.Byte]
}
