package catalog

import (
	"reflect"
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulapi"
)

// These values are stored data. Never edit them.
func TestVersion1OfTheKeysOfASourceIsRead(t *testing.T) {
	const lock = "registrar/catalog/externals/external"
	b := newGroup(consulapi.Client{}, lock, "this").boardOf([]consulapi.Entry{
		{Key: lock + "/files", Value: []byte(`{"format":1,"files":"b2","since":40,"processes":3,"passed":[{"files":"a1","processes":2}]}`)},
		{Key: lock + "/resigned", Value: []byte("session-1")},
		{Key: lock + "/processes/X", Session: "session-2", Value: []byte(`{"name":"other","node":"n1","files":"b2","asks":["q1"],"finds":{"passing":["q2"]}}`)},
	})
	want := &board{
		files:    b.files,
		record:   filesRecord{Format: 1, Files: "b2", Since: 40, Processes: 3, Passed: []passedFiles{{"a1", 2}}},
		resigned: "session-1",
		peers: []peer{{
			notice:  notice{Name: "other", Node: "n1", Files: "b2", Asks: []question{"q1"}, Finds: map[model.Health][]question{model.Passing: {"q2"}}},
			key:     lock + "/processes/X",
			results: map[question]model.Health{"q2": model.Passing},
		}},
	}
	if !reflect.DeepEqual(b, want) {
		t.Errorf("got %+v, want %+v", b, want)
	}
}
