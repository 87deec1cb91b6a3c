package ledger

import (
	"testing"

	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/consulwire"
)

func TestTheNamesOfACatalogRecord(t *testing.T) {
	for _, c := range []struct {
		place           consulwire.Place
		public          string
		node, namespace string
	}{
		{consulwire.Place{Node: "N", Namespace: "default", Partition: "default"}, "/n/a/b", "n", ""},
		{consulwire.Place{Node: "n/a"}, "/n%2Fa/a/b", "n/a", ""},
		{consulwire.Place{Node: "n", Datacenter: "dc2", Namespace: "x"}, "/n?dc=dc2&ns=x/a/b", "n?dc=dc2", "x"},
		{consulwire.Place{Node: "n", Partition: "P", Namespace: "x"}, "/n?ns=x&partition=p/a/b", "n?partition=p", "x"},
		{consulwire.Place{Node: "n?dc=dc2"}, "/n%3Fdc=dc2/a/b", "n?dc=dc2?", ""},
		{consulwire.Place{}, "//a/b", "?", ""},
	} {
		r := &Record{Submitted: model.Service{ID: "A/b"}, Catalog: &Location{Place: c.place}}
		if got := r.Status().ScopedID(); got != (model.ScopedID{ID: c.public}) {
			t.Errorf("the status is of %q, want %q", got, c.public)
		}
		if want := model.NewKey(c.node, c.namespace, "a/b"); r.Key() != want {
			t.Errorf("the key is %q, want %q", r.Key(), want)
		}
	}
}
