package guest

import (
	"errors"
	"math"
	"strconv"
)

// encoder writes JSON, and keeps its first error.
type encoder struct {
	out []byte
	err error
}

func encodeError(out []byte, err error) []byte {
	e := encoder{out: out}
	e.value(map[string]string{"error": err.Error()})
	return e.out
}

func (m Mutation) encode(e *encoder) {
	if len(m.Set)+len(m.RemoveTags)+len(m.AddTags) == 0 {
		return
	}
	e.member(`{"set":`, m.Set)
	e.member(`,"remove_tags":`, m.RemoveTags)
	e.member(`,"add_tags":`, m.AddTags)
	e.out = append(e.out, '}')
}

func (v Validation) encode(e *encoder) {
	if len(v.Deny)+len(v.Warn)+len(v.RejectChecks)+len(v.Claims) == 0 {
		return
	}
	var rejections []any
	for _, r := range v.RejectChecks {
		rejections = append(rejections, map[string]string{"id": r.ID, "reason": r.Reason})
	}
	e.member(`{"deny":`, v.Deny)
	e.member(`,"warn":`, v.Warn)
	e.member(`,"reject_checks":`, rejections)
	var claims []any
	for _, c := range v.Claims {
		claims = append(claims, map[string]string{"key": c.Key, "holder": c.Holder})
	}
	if len(claims) > 0 { // the first release refuses the member, even if it is empty
		e.member(`,"claims":`, claims)
	}
	e.out = append(e.out, '}')
}

func (e *encoder) member(label string, value any) {
	e.out = append(e.out, label...)
	e.value(value)
}

func (e *encoder) value(value any) {
	switch v := value.(type) {
	case nil:
		e.out = append(e.out, "null"...)
	case string:
		e.text(v)
	case bool:
		e.out = strconv.AppendBool(e.out, v)
	case int:
		e.out = strconv.AppendInt(e.out, int64(v), 10)
	case int64:
		e.out = strconv.AppendInt(e.out, v, 10)
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			e.err = errors.New("a patch holds a number that JSON cannot express")
		}
		e.out = strconv.AppendFloat(e.out, v, 'f', -1, 64)
	case []string:
		encodeList(e, v)
	case []any:
		encodeList(e, v)
	case []Patch:
		encodeList(e, v)
	case Patch:
		encodeMap(e, v)
	case Values:
		encodeMap(e, v)
	case map[string]any:
		encodeMap(e, v)
	case map[string]string:
		encodeMap(e, v)
	case map[string][]string:
		encodeMap(e, v)
	default:
		e.err = errors.New("a patch holds a value of a type that guest.Patch does not list")
	}
}

func encodeList[T any](e *encoder, list []T) {
	e.out = append(e.out, '[')
	for i, item := range list {
		if i > 0 {
			e.out = append(e.out, ',')
		}
		e.value(item)
	}
	e.out = append(e.out, ']')
}

func encodeMap[T any](e *encoder, object map[string]T) {
	e.out = append(e.out, '{')
	start := len(e.out)
	for name, item := range object {
		if len(e.out) > start {
			e.out = append(e.out, ',')
		}
		e.text(name)
		e.member(":", item)
	}
	e.out = append(e.out, '}')
}

func (e *encoder) text(s string) {
	const hex = "0123456789abcdef"
	out := append(e.out, '"')
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	e.out = append(out, '"')
}
