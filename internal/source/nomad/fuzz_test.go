package nomad

import (
	"reflect"
	"testing"
)

func FuzzJob(f *testing.F) {
	f.Add(`{"Job": {"ID": "shop", "Name": "shop", "Meta": {"a": "b"}, "TaskGroups": [{"Name": "g", "Networks": [{"DynamicPorts": [{"Label": "http"}]}],
		"Services": [{"Name": "web-${NOMAD_META_a}", "PortLabel": "http", "Tags": ["${node.class}"], "Connect": {"SidecarService": {}},
			"Checks": [{"Type": "http", "Path": "/", "Interval": 1000000000}]}],
		"Tasks": [{"Name": "t", "Env": {"A": "${B}"}, "Services": [{"Name": "db", "PortLabel": "5432"}]}]}]}}`)
	f.Fuzz(func(t *testing.T, content string) {
		first, err := Read("job.json", []byte(content))
		if again, _ := Read("job.json", []byte(content)); !reflect.DeepEqual(first.Snapshot.Entries, again.Snapshot.Entries) {
			t.Errorf("it is read as %+v, and then as %+v", first.Snapshot, again.Snapshot)
		} else if err != nil && len(first.Snapshot.Entries) > 0 {
			t.Errorf("it has services despite %v", err)
		}
	})
}
