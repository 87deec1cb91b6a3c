// Code generated from registrar's model by `go test ./hooks -update`. DO NOT EDIT.

package guest

// Input is what a plugin is asked about.
type Input struct {
	Service Service `json:"service"`
	Source  Source  `json:"source"`
	Node    Node    `json:"node"`
	Consul  Consul  `json:"consul"`
	// Caller and Previous are nil except at the gateway. Previous is what is registered
	// under the service's ID, and is shown only to the validate phase.
	Caller   *Caller  `json:"caller"`
	Previous *Service `json:"previous"`
	// Live is set only for a canary under `check --nomad`, to the service that it will run beside.
	Live *Service `json:"live"`
	// Probes has the last result of each probe that has run for the service, by the probe's name.
	// It is shown only to the mutate phase, and may change only tags, meta and weights.
	Probes map[string]ProbeResult `json:"probes"`
	// Params are those of the plugin's block in the configuration. With package setup, calls share them and must not change them.
	Params Values `json:"params"`
}

// Service is a service as the hooks before this one have left it.
type Service struct {
	ID                string                   `json:"id"`
	Name              string                   `json:"name"`
	Kind              string                   `json:"kind"`
	Address           string                   `json:"address"`
	Port              int                      `json:"port"`
	Tags              []string                 `json:"tags"`
	Meta              map[string]string        `json:"meta"`
	Checks            []Check                  `json:"checks"`
	Ports             []NamedPort              `json:"ports"`
	SocketPath        string                   `json:"socket_path"`
	TaggedAddresses   map[string]TaggedAddress `json:"tagged_addresses"`
	EnableTagOverride bool                     `json:"enable_tag_override"`
	Weights           *Weights                 `json:"weights"`
	Proxy             Values                   `json:"proxy"`
	Connect           Values                   `json:"connect"`
	Locality          Values                   `json:"locality"`
	AI                Values                   `json:"ai"`
	Namespace         string                   `json:"namespace"`
	Partition         string                   `json:"partition"`
}

// Source says where the service came from.
type Source struct {
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	Origin     string `json:"origin"`
	Attributes Values `json:"attributes"`
}

// Node is the Consul node that the service is registered on.
type Node struct {
	Name       string            `json:"name"`
	Datacenter string            `json:"datacenter"`
	Meta       map[string]string `json:"meta"`
	// Address is where a service without an address of its own is reached. It is empty if it is not known.
	Address string `json:"address"`
	// TaggedAddresses are set only where a client may have chosen them: in a write to the catalog, and for a service
	// without an agent. DNS answers with lan_ipv4 or lan_ipv6 in place of Address.
	TaggedAddresses map[string]string `json:"tagged_addresses,omitempty"`
}

// Consul describes the agent. Version is empty while it is unknown.
type Consul struct {
	Version string `json:"version"`
}

// Caller is the client of the gateway.
type Caller struct {
	Listener string `json:"listener"`
	Address  string `json:"address"`
	// UID is nil except on a unix socket.
	UID         *int         `json:"uid"`
	Certificate *Certificate `json:"certificate"`
	// Token is nil without a token, without ACLs, and unless the gateway has resolve_tokens.
	Token *Token `json:"token"`
}

// ProbeResult is an answer, or only an Error. Test for an Error, and for an absent result, before
// the Code: both leave it 0, which is also the status of a command that succeeds.
type ProbeResult struct {
	// Code is the HTTP status, or the exit status.
	Code int `json:"code"`
	// Output is the first 4 KiB of the body, or of the standard output.
	Output string `json:"output"`
	// JSON is the whole answer, with the types that encoding/json would give it, or nil if it is not JSON.
	JSON  any    `json:"json"`
	Error string `json:"error"`
}

// Check is a health check. ID and Type are always set; durations are text, such as "10s".
type Check struct {
	ID               string              `json:"id"`
	Name             string              `json:"name"`
	Type             string              `json:"type"`
	Notes            string              `json:"notes"`
	Status           string              `json:"status"`
	HTTP             string              `json:"http"`
	Method           string              `json:"method"`
	Header           map[string][]string `json:"header"`
	Body             string              `json:"body"`
	DisableRedirects bool                `json:"disable_redirects"`
	TCP              string              `json:"tcp"`
	TCPUseTLS        bool                `json:"tcp_use_tls"`
	UDP              string              `json:"udp"`
	GRPC             string              `json:"grpc"`
	GRPCUseTLS       bool                `json:"grpc_use_tls"`
	H2PING           string              `json:"h2ping"`
	// H2PingUseTLS is nil for true.
	H2PingUseTLS                   *bool    `json:"h2ping_use_tls"`
	TTL                            string   `json:"ttl"`
	Args                           []string `json:"args"`
	DockerContainerID              string   `json:"docker_container_id"`
	Shell                          string   `json:"shell"`
	AliasService                   string   `json:"alias_service"`
	AliasNode                      string   `json:"alias_node"`
	OSService                      string   `json:"os_service"`
	TLSServerName                  string   `json:"tls_server_name"`
	TLSSkipVerify                  bool     `json:"tls_skip_verify"`
	Interval                       string   `json:"interval"`
	Timeout                        string   `json:"timeout"`
	OutputMaxSize                  int      `json:"output_max_size"`
	SuccessBeforePassing           int      `json:"success_before_passing"`
	FailuresBeforeWarning          int      `json:"failures_before_warning"`
	FailuresBeforeCritical         int      `json:"failures_before_critical"`
	DeregisterCriticalServiceAfter string   `json:"deregister_critical_service_after"`
}

// NamedPort is one port of a multi-port service.
type NamedPort struct {
	Name    string `json:"name"`
	Port    int    `json:"port"`
	Default bool   `json:"default"`
}

// TaggedAddress is where a service is reached from one network, such as "wan".
type TaggedAddress struct {
	Address string `json:"address"`
	Port    int    `json:"port"`
}

// Weights are an instance's DNS SRV weights by health status.
type Weights struct {
	Passing int `json:"passing"`
	Warning int `json:"warning"`
}

// Certificate is a client certificate that has been verified.
type Certificate struct {
	Name     string   `json:"name"`
	DNSNames []string `json:"dns_names"`
	URIs     []string `json:"uris"`
}

// Token is what Consul says of the caller's token. Policies are those that are attached directly.
type Token struct {
	AccessorID string   `json:"accessor_id"`
	AuthMethod string   `json:"auth_method"`
	Policies   []string `json:"policies"`
	Roles      []string `json:"roles"`
	// ServiceIdentities and NodeIdentities include those of the templates builtin/service and builtin/node.
	ServiceIdentities []string          `json:"service_identities"`
	NodeIdentities    []string          `json:"node_identities"`
	TemplatedPolicies []TemplatedPolicy `json:"templated_policies"`
}

// TemplatedPolicy is a policy that Consul makes from a template. Name is the template's variable, if it has one.
type TemplatedPolicy struct {
	Template string `json:"template"`
	Name     string `json:"name"`
}

func (s *scanner) input() (v Input) {
	s.object([]field{
		{"service", func() { v.Service = s.service() }},
		{"source", func() { v.Source = s.source() }},
		{"node", func() { v.Node = s.node() }},
		{"consul", func() { v.Consul = s.consul() }},
		{"caller", func() { v.Caller = optional(s, (*scanner).caller) }},
		{"previous", func() { v.Previous = optional(s, (*scanner).service) }},
		{"live", func() { v.Live = optional(s, (*scanner).service) }},
		{"probes", func() { v.Probes = mapOf(s, (*scanner).probeResult) }},
		{"params", func() { v.Params = s.values() }},
	})
	return v
}

func (s *scanner) service() (v Service) {
	s.object([]field{
		{"id", func() { v.ID = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"kind", func() { v.Kind = s.text() }},
		{"address", func() { v.Address = s.text() }},
		{"port", func() { v.Port = s.integer() }},
		{"tags", func() { v.Tags = s.texts() }},
		{"meta", func() { v.Meta = mapOf(s, (*scanner).text) }},
		{"checks", func() { v.Checks = listOf(s, (*scanner).check) }},
		{"ports", func() { v.Ports = listOf(s, (*scanner).namedPort) }},
		{"socket_path", func() { v.SocketPath = s.text() }},
		{"tagged_addresses", func() { v.TaggedAddresses = mapOf(s, (*scanner).taggedAddress) }},
		{"enable_tag_override", func() { v.EnableTagOverride = s.boolean() }},
		{"weights", func() { v.Weights = optional(s, (*scanner).weights) }},
		{"proxy", func() { v.Proxy = s.values() }},
		{"connect", func() { v.Connect = s.values() }},
		{"locality", func() { v.Locality = s.values() }},
		{"ai", func() { v.AI = s.values() }},
		{"namespace", func() { v.Namespace = s.text() }},
		{"partition", func() { v.Partition = s.text() }},
	})
	return v
}

func (s *scanner) source() (v Source) {
	s.object([]field{
		{"kind", func() { v.Kind = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"origin", func() { v.Origin = s.text() }},
		{"attributes", func() { v.Attributes = s.values() }},
	})
	return v
}

func (s *scanner) node() (v Node) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"datacenter", func() { v.Datacenter = s.text() }},
		{"meta", func() { v.Meta = mapOf(s, (*scanner).text) }},
		{"address", func() { v.Address = s.text() }},
		{"tagged_addresses", func() { v.TaggedAddresses = mapOf(s, (*scanner).text) }},
	})
	return v
}

func (s *scanner) consul() (v Consul) {
	s.object([]field{
		{"version", func() { v.Version = s.text() }},
	})
	return v
}

func (s *scanner) caller() (v Caller) {
	s.object([]field{
		{"listener", func() { v.Listener = s.text() }},
		{"address", func() { v.Address = s.text() }},
		{"uid", func() { v.UID = optional(s, (*scanner).integer) }},
		{"certificate", func() { v.Certificate = optional(s, (*scanner).certificate) }},
		{"token", func() { v.Token = optional(s, (*scanner).token) }},
	})
	return v
}

func (s *scanner) probeResult() (v ProbeResult) {
	s.object([]field{
		{"code", func() { v.Code = s.integer() }},
		{"output", func() { v.Output = s.text() }},
		{"json", func() { v.JSON = s.value() }},
		{"error", func() { v.Error = s.text() }},
	})
	return v
}

func (s *scanner) check() (v Check) {
	s.object([]field{
		{"id", func() { v.ID = s.text() }},
		{"name", func() { v.Name = s.text() }},
		{"type", func() { v.Type = s.text() }},
		{"notes", func() { v.Notes = s.text() }},
		{"status", func() { v.Status = s.text() }},
		{"http", func() { v.HTTP = s.text() }},
		{"method", func() { v.Method = s.text() }},
		{"header", func() { v.Header = mapOf(s, (*scanner).texts) }},
		{"body", func() { v.Body = s.text() }},
		{"disable_redirects", func() { v.DisableRedirects = s.boolean() }},
		{"tcp", func() { v.TCP = s.text() }},
		{"tcp_use_tls", func() { v.TCPUseTLS = s.boolean() }},
		{"udp", func() { v.UDP = s.text() }},
		{"grpc", func() { v.GRPC = s.text() }},
		{"grpc_use_tls", func() { v.GRPCUseTLS = s.boolean() }},
		{"h2ping", func() { v.H2PING = s.text() }},
		{"h2ping_use_tls", func() { v.H2PingUseTLS = optional(s, (*scanner).boolean) }},
		{"ttl", func() { v.TTL = s.text() }},
		{"args", func() { v.Args = s.texts() }},
		{"docker_container_id", func() { v.DockerContainerID = s.text() }},
		{"shell", func() { v.Shell = s.text() }},
		{"alias_service", func() { v.AliasService = s.text() }},
		{"alias_node", func() { v.AliasNode = s.text() }},
		{"os_service", func() { v.OSService = s.text() }},
		{"tls_server_name", func() { v.TLSServerName = s.text() }},
		{"tls_skip_verify", func() { v.TLSSkipVerify = s.boolean() }},
		{"interval", func() { v.Interval = s.text() }},
		{"timeout", func() { v.Timeout = s.text() }},
		{"output_max_size", func() { v.OutputMaxSize = s.integer() }},
		{"success_before_passing", func() { v.SuccessBeforePassing = s.integer() }},
		{"failures_before_warning", func() { v.FailuresBeforeWarning = s.integer() }},
		{"failures_before_critical", func() { v.FailuresBeforeCritical = s.integer() }},
		{"deregister_critical_service_after", func() { v.DeregisterCriticalServiceAfter = s.text() }},
	})
	return v
}

func (s *scanner) namedPort() (v NamedPort) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"port", func() { v.Port = s.integer() }},
		{"default", func() { v.Default = s.boolean() }},
	})
	return v
}

func (s *scanner) taggedAddress() (v TaggedAddress) {
	s.object([]field{
		{"address", func() { v.Address = s.text() }},
		{"port", func() { v.Port = s.integer() }},
	})
	return v
}

func (s *scanner) weights() (v Weights) {
	s.object([]field{
		{"passing", func() { v.Passing = s.integer() }},
		{"warning", func() { v.Warning = s.integer() }},
	})
	return v
}

func (s *scanner) certificate() (v Certificate) {
	s.object([]field{
		{"name", func() { v.Name = s.text() }},
		{"dns_names", func() { v.DNSNames = s.texts() }},
		{"uris", func() { v.URIs = s.texts() }},
	})
	return v
}

func (s *scanner) token() (v Token) {
	s.object([]field{
		{"accessor_id", func() { v.AccessorID = s.text() }},
		{"auth_method", func() { v.AuthMethod = s.text() }},
		{"policies", func() { v.Policies = s.texts() }},
		{"roles", func() { v.Roles = s.texts() }},
		{"service_identities", func() { v.ServiceIdentities = s.texts() }},
		{"node_identities", func() { v.NodeIdentities = s.texts() }},
		{"templated_policies", func() { v.TemplatedPolicies = listOf(s, (*scanner).templatedPolicy) }},
	})
	return v
}

func (s *scanner) templatedPolicy() (v TemplatedPolicy) {
	s.object([]field{
		{"template", func() { v.Template = s.text() }},
		{"name", func() { v.Name = s.text() }},
	})
	return v
}
