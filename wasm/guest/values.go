package guest

// Object returns the answer if it is a JSON object.
func (r ProbeResult) Object() Values { return asObject(r.JSON) }

// Values is a JSON object, with the types that encoding/json would give it. Its
// methods return the zero value for a member that is absent or of another type.
type Values map[string]any

// String returns a member that is a string.
func (v Values) String(name string) string {
	s, _ := v[name].(string)
	return s
}

// Bool returns a member that is a boolean.
func (v Values) Bool(name string) bool {
	b, _ := v[name].(bool)
	return b
}

// Int returns a member that is a number, without its fraction.
func (v Values) Int(name string) int {
	if n, ok := v[name].(float64); ok {
		return int(n)
	}
	n, _ := v[name].(int)
	return n
}

// Number returns a member that is a number, and whether it is one.
func (v Values) Number(name string) (float64, bool) {
	if n, ok := v[name].(int); ok {
		return float64(n), true
	}
	n, ok := v[name].(float64)
	return n, ok
}

// Strings returns the strings of a member that is a list.
func (v Values) Strings(name string) []string {
	list, _ := v[name].([]string)
	items, _ := v[name].([]any)
	for _, item := range items {
		if s, ok := item.(string); ok {
			list = append(list, s)
		}
	}
	return list
}

// Object returns a member that is an object.
func (v Values) Object(name string) Values { return asObject(v[name]) }

func asObject(value any) Values {
	if object, ok := value.(map[string]any); ok {
		return object
	}
	object, _ := value.(Values)
	return object
}
