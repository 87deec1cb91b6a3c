package model

import "testing"

func TestFitsPath(t *testing.T) {
	for name, want := range map[string]bool{
		"a/b/": true, "a b?#%": true, "..a": true, "...": true,
		"": false, "/": false, "/a": false, "a//": false, "a/../b": false, ".": false, "a\tb": false, "a\u00a0b": false,
	} {
		if FitsPath(name) != want {
			t.Errorf("%q: want %t", name, want)
		}
	}
}
