package definition

import (
	"strings"
	"testing"
)

func TestAnAgentsServiceIsNotDeclaredWithoutItsCheck(t *testing.T) {
	const services = `service { name = "web", connect { sidecar_service {} } }, service { name = "postgres" }, `
	for rest, want := range map[string]string{
		`check { id = "c", service_id = "web", tll = "1s" }`:               "postgres",
		`check { id = "c", service_id = "web-sidecar-proxy", tll = "1s" }`: "postgres",
		`check { service_id = "postgres", ttl = "1s" }`:                    "web",
		`chek { id = "c", service_id = "postgres", ttl = "1s" }`:           "web",
		`check { id = "c", service_id = "postgers", ttl = "1s" }`:          "web",
		`check { id = "c", service_id = "retired", ttl = "1s" }`:           "web postgres",
		`servce { name = "other" }`:                                        "web postgres",
		`port = 80`:                                                        "",
	} {
		snapshot := read("f", services+rest)
		var ids []string
		for _, entry := range snapshot.Entries {
			ids = append(ids, entry.Service.ID)
		}
		if got := strings.Join(ids, " "); got != want || !snapshot.Partial {
			t.Errorf("%s: got %q, want %q in a partial snapshot: %s", rest, got, want, outline(snapshot))
		}
	}
}

func TestAServiceIsNotDeclaredWithoutACheckInAFileThatCannotBeParsed(t *testing.T) {
	declared := func(files ...File) (ids []string) {
		for _, entry := range Join(files...).Entries {
			ids = append(ids, NodeOf(entry)+"/"+entry.Service.ID)
		}
		return ids
	}
	const services = `service { name = "web" }, service { name = "db" }`
	onAgent := Parse("services", []byte(services), Limits{})
	for broken, want := range map[string]string{
		`check { id = "c", service_id = "web", ttl = "1s"`:                         "/db",
		`{"checks": [{"ServiceID": "db"}, {"service_id" : "web"`:                   "",
		"# service_id = \"web\"\ncheck {":                                          "/web /db",
		`service { name = "p", proxy { destination_service_id = "web" }`:           "/web /db",
		`{"Service": {"Name": "p", "Proxy": {"DestinationServiceID": "web"}, "Por`: "/web /db",
	} {
		if got := strings.Join(declared(onAgent, Parse("checks", []byte(broken), Limits{})), " "); got != want {
			t.Errorf("%s: got %q, want %q", broken, got, want)
		}
	}

	x := External{Node: "a"}
	onA, onB := x.Parse("a", []byte(services), Limits{}), x.Parse("b", []byte(`node = "b", `+services), Limits{})
	for broken, want := range map[string]string{
		`check { service_id = "db"`:                     "a/web b/web b/db",
		`{"Checks": [{"ServiceID": "db"}], "Node": "b"`: "a/web a/db b/web",
		`[{"Node": "a", "Check": {"ServiceID": "db"}}, {"Node": "b", "Check": {"ServiceID": "web"`: "a/web b/db",
		`node = "c", service { name = "db" }, check { service_id = "db"`:                           "a/web a/db b/web b/db",
	} {
		if got := strings.Join(declared(onA, onB, x.Parse("checks", []byte(broken), Limits{})), " "); got != want {
			t.Errorf("%s: got %q, want %q", broken, got, want)
		}
	}

	const check = `check { id = "c", service_id = "web", ttl = "1s" `
	if got := declared(onAgent, Parse("broken", []byte(check), Limits{}), Parse("whole", []byte(check+"}"), Limits{})); len(got) != 2 {
		t.Errorf("although web has a check, only %q are declared", got)
	}
}
