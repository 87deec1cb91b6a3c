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
