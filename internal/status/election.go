package status

// Election says who leads a source of services without an agent.
type Election struct {
	Source string `json:"source"`
	// Leader is a host and a process ID, or empty while nobody is known to lead.
	Leader  string `json:"leader"`
	Leading bool   `json:"leading"`
	// Error is why this process cannot take part, or what keeps it from its work as the leader.
	Error string `json:"error,omitempty"`
}

// Summary is for people.
func (e Election) Summary() string {
	switch {
	case e.Leading:
		return "this process leads, as " + e.Leader
	case e.Leader != "":
		return e.Leader + " leads, and this process stands by"
	}
	return "nobody is known to lead"
}

// problem is empty if there is none.
func (e Election) problem() string {
	switch {
	case e.Leader != "":
		return e.Error
	case e.Error != "":
		return e.Summary() + ", so the statuses of its checks may stand still: " + e.Error
	}
	return e.Summary() + ", so the statuses of its checks may stand still"
}
