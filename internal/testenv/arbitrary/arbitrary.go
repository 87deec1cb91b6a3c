// Package arbitrary makes random values for property tests. It goes by reflection, so a field that is added to a type is covered at once.
package arbitrary

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"time"
)

// deepest is where a type that contains itself ends.
const deepest = 9

var (
	texts = []string{"", "a", "b", "team", "a/b~", `<"é\n">`, "\u2028\x00", "\ufffd", "https://user:password@host/?key=value"}
	// looseValues go into fields of the type any.
	looseValues = []any{
		nil, "a", true, 7, int64(1) << 60, 0.5, 1e21, json.Number("9007199254740993"), []byte("a"), []string{"a"}, []any{1, nil},
		map[string]any{"a": map[int]bool{1: true}}, time.Unix(0, 0).UTC(), time.Second, struct{ Untagged int }{1}, json.RawMessage(`{"a": [1.0]}`),
	}
)

// Text returns one of a few awkward texts, and seldom one that is not UTF-8.
func Text(r *rand.Rand) string {
	if r.IntN(60) == 0 {
		return []string{"\xff", "\xfe"}[r.IntN(2)]
	}
	return texts[r.IntN(len(texts))]
}

// Value returns a T in which any part may be zero, empty or filled.
func Value[T any](r *rand.Rand) (value T) {
	fill(r, reflect.ValueOf(&value).Elem(), 0)
	return value
}

// Change gives a new value to one field of a struct, or of a struct inside it. It leaves alone what the struct points to.
func Change[T any](r *rand.Rand, value *T) {
	field := reflect.ValueOf(value).Elem()
	for field.Kind() == reflect.Struct {
		field = field.Field(r.IntN(field.NumField()))
	}
	fill(r, field, 0)
}

func fill(r *rand.Rand, v reflect.Value, depth int) {
	if !v.CanSet() {
		return
	}
	v.SetZero()
	if v.Kind() != reflect.Struct && r.IntN(3) == 0 || depth > deepest {
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(Text(r))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(r.Int64N(2000) - 500)
	case reflect.Float64:
		v.SetFloat(r.Float64())
	case reflect.Interface:
		v.Set(reflect.ValueOf(&looseValues[r.IntN(len(looseValues))]).Elem())
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(r, v.Elem(), depth+1)
	case reflect.Slice:
		fillSlice(r, v, depth+1)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range r.IntN(3) {
			item := reflect.New(v.Type().Elem()).Elem()
			fill(r, item, depth+1)
			v.SetMapIndex(reflect.ValueOf(Text(r)).Convert(v.Type().Key()), item)
		}
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(r, field, depth+1)
		}
	default:
		panic("arbitrary: no values of the type " + v.Type().String())
	}
}

func fillSlice(r *rand.Rand, v reflect.Value, depth int) {
	if v.Type() == reflect.TypeFor[json.RawMessage]() {
		v.SetBytes([]byte(`{"a": [1.0, "<"]}`))
		return
	}
	length := r.IntN(3)
	v.Set(reflect.MakeSlice(v.Type(), length, length))
	for i := range length {
		fill(r, v.Index(i), depth)
	}
}
