package providertest

import "testing"

func TestFakeConforms(t *testing.T) { Conformance(t, NewFake()) }
