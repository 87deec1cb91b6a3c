package jsontree

import (
	"reflect"
	"strings"
)

// MemberType returns the type behind a JSON name, or nil if typ has no such member.
func MemberType(typ reflect.Type, name string) reflect.Type {
	switch typ.Kind() {
	case reflect.Pointer:
		return MemberType(typ.Elem(), name)
	case reflect.Map:
		return typ.Elem()
	case reflect.Struct:
		for field := range typ.Fields() {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); tag == name && tag != "-" {
				return field.Type
			}
		}
	}
	return nil
}
