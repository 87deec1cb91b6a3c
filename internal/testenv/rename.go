package testenv

import "fmt"

// RestartAs stops the agent, and starts it again with another node name.
func (a *Agent) RestartAs(node string) error {
	a.Stop()
	a.args = append(a.args, "-hcl", fmt.Sprintf("node_name = %q", node))
	return a.Start()
}
