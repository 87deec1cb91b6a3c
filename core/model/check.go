package model

// CheckType says how a check learns a service's health.
type CheckType string

// The check types of Consul.
const (
	CheckHTTP      CheckType = "http"
	CheckTCP       CheckType = "tcp"
	CheckUDP       CheckType = "udp"
	CheckGRPC      CheckType = "grpc"
	CheckH2Ping    CheckType = "h2ping"
	CheckTTL       CheckType = "ttl"
	CheckScript    CheckType = "script"
	CheckDocker    CheckType = "docker"
	CheckAlias     CheckType = "alias"
	CheckOSService CheckType = "os_service"
)

// Health is the status of a check.
type Health string

// The statuses of a check.
const (
	Passing  Health = "passing"
	Warning  Health = "warning"
	Critical Health = "critical"
)

// Check is the definition of a health check. Durations are text, such as "10s".
type Check struct {
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	// Type follows from the other fields; [Service.WithDefaults] fills it in.
	Type  CheckType `json:"type"`
	Notes string    `json:"notes,omitempty"`
	// Status is the status that a new check starts with. The default is critical.
	Status Health `json:"status,omitempty"`

	HTTP              string              `json:"http,omitempty"`
	Method            string              `json:"method,omitempty"`
	Header            map[string][]string `json:"header,omitempty"`
	Body              string              `json:"body,omitempty"`
	DisableRedirects  bool                `json:"disable_redirects,omitempty"`
	TCP               string              `json:"tcp,omitempty"`
	TCPUseTLS         bool                `json:"tcp_use_tls,omitempty"`
	UDP               string              `json:"udp,omitempty"`
	GRPC              string              `json:"grpc,omitempty"`
	GRPCUseTLS        bool                `json:"grpc_use_tls,omitempty"`
	H2PING            string              `json:"h2ping,omitempty"`
	H2PingUseTLS      *bool               `json:"h2ping_use_tls,omitempty"` // nil means true
	TTL               string              `json:"ttl,omitempty"`
	Args              []string            `json:"args,omitempty"`
	DockerContainerID string              `json:"docker_container_id,omitempty"`
	Shell             string              `json:"shell,omitempty"`
	AliasService      string              `json:"alias_service,omitempty"`
	AliasNode         string              `json:"alias_node,omitempty"`
	OSService         string              `json:"os_service,omitempty"`

	TLSServerName string `json:"tls_server_name,omitempty"`
	TLSSkipVerify bool   `json:"tls_skip_verify,omitempty"`

	Interval                       string `json:"interval,omitempty"`
	Timeout                        string `json:"timeout,omitempty"`
	OutputMaxSize                  int    `json:"output_max_size,omitempty"`
	SuccessBeforePassing           int    `json:"success_before_passing,omitempty"`
	FailuresBeforeWarning          int    `json:"failures_before_warning,omitempty"`
	FailuresBeforeCritical         int    `json:"failures_before_critical,omitempty"`
	DeregisterCriticalServiceAfter string `json:"deregister_critical_service_after,omitempty"`
}

// impliedTypes lists every type that the fields of c ask for. A valid check has one.
func (c Check) impliedTypes() []CheckType {
	var types []CheckType
	for _, candidate := range [...]struct {
		set bool
		typ CheckType
	}{
		{c.DockerContainerID != "", CheckDocker},
		{len(c.Args) > 0 && c.DockerContainerID == "", CheckScript},
		{c.HTTP != "", CheckHTTP},
		{c.TCP != "", CheckTCP},
		{c.UDP != "", CheckUDP},
		{c.GRPC != "", CheckGRPC},
		{c.H2PING != "", CheckH2Ping},
		{c.OSService != "", CheckOSService},
		{c.TTL != "", CheckTTL},
		{c.AliasService != "" || c.AliasNode != "", CheckAlias},
	} {
		if candidate.set {
			types = append(types, candidate.typ)
		}
	}
	return types
}
