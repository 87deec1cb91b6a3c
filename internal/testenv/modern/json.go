package modern

import (
	"bytes"
	"encoding/json"
	"strings"
)

type object = map[string]any

func decode(data []byte) (tree any, isJSON bool) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&tree)
	return tree, err == nil && json.Valid(data)
}

func encode(tree any) []byte {
	data, _ := json.Marshal(tree)
	return data
}

func clone(o object) object {
	tree, _ := decode(encode(o))
	return asObject(tree)
}

func asObject(tree any) object {
	o, _ := tree.(object)
	return o
}

// keyOf returns the spelling under which an object has a field, which Consul takes in any case.
func keyOf(o object, name string) string {
	for key := range o {
		if strings.EqualFold(strings.ReplaceAll(key, "_", ""), name) {
			return key
		}
	}
	return name
}

func get(o object, name string) any { return o[keyOf(o, name)] }

func child(o object, name string) object { return asObject(get(o, name)) }

// children returns the objects in a list.
func children(o object, name string) (objects []object) {
	items, _ := get(o, name).([]any)
	for _, item := range items {
		if o := asObject(item); o != nil {
			objects = append(objects, o)
		}
	}
	return objects
}

func text(o object, name string) string {
	s, _ := get(o, name).(string)
	return s
}

func number(o object, name string) int64 {
	n, _ := get(o, name).(json.Number)
	i, _ := n.Int64()
	return i
}

// set replaces a field in any spelling.
func set(o object, name string, value any) {
	delete(o, keyOf(o, name))
	o[name] = value
}

// take removes some fields, and returns those that were there.
func take(o object, names ...string) object {
	taken := object{}
	for _, name := range names {
		if value, has := o[keyOf(o, name)]; has {
			taken[name] = value
			delete(o, keyOf(o, name))
		}
	}
	return taken
}

// isEmpty is true of null, of zero values, and of lists and objects that hold nothing else.
func isEmpty(tree any) bool {
	switch tree := tree.(type) {
	case object:
		for _, value := range tree {
			if !isEmpty(value) {
				return false
			}
		}
		return true
	case []any:
		return len(tree) == 0
	}
	return tree == nil || tree == "" || tree == false || tree == json.Number("0")
}
