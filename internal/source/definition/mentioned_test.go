package definition

import (
	"strings"
	"testing"
)

func TestABrokenFileMentionsItsServicesAndNoSecret(t *testing.T) {
	const content = `service { name = "mail", "id": "mail-1", token = "hunter1"
		# name = "old"
		meta { secret_id = "hunter2", "Client-Id" = "hunter3" }
		check { body = "{\"id\": \"hunter4\"}" }
		check { body = <<EOT
		{"id": "hunter5"}
		EOT
		}
		service { name = "chat"`
	if got := strings.Join(Parse("f.hcl", []byte(content), Limits{}).Mentioned, " "); got != "mail mail-1 chat" {
		t.Errorf("it mentions %q", got)
	}
}
