package config

import (
	"testing"
	"time"

	"github.com/policy-registrar/registrar/internal/testenv"
)

func TestTheGatewaysWaitsAndQueue(t *testing.T) {
	withSettings := func(settings string) (Config, error) {
		return load(t, "c.hcl", "gateway {\naddress = \"127.0.0.1:0\"\n"+settings+"\n}")
	}
	c, err := withSettings("agent_wait = \"1s\"\nqueue_size = 70000\nqueue_wait = \"1m\"")
	testenv.Must(t, err)
	if g := c.Gateway; g.AgentWait != time.Second || g.QueueSize != 70000 || g.QueueWait != time.Minute {
		t.Errorf("it has read %+v", g)
	}
	for setting, want := range map[string]string{
		`agent_wait = 3`:      "agent_wait must be a duration above zero",
		`agent_wait = "0s"`:   "agent_wait must be a duration above zero",
		`queue_wait = "-1s"`:  "queue_wait must be a duration above zero",
		`queue_size = 0`:      "queue_size must be a number from 1 to 100000",
		`queue_size = 1.5`:    "queue_size must be a number from 1 to 100000",
		`queue_size = 100001`: "queue_size must be a number from 1 to 100000",
	} {
		_, err := withSettings(setting)
		testenv.WantError(t, err, "c.hcl:3: "+want)
	}
}
