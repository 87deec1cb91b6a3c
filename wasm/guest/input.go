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
	// Probes has the last result of each probe that has run for the service, by the probe's name.
	// It is shown only to the mutate phase, and may change only tags, meta and weights.
	Probes map[string]ProbeResult `json:"probes"`
	// Params are those of the plugin's block in the configuration.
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

// Check is a health check. ID and Type are always set; durations are text, such as "10s".
type Check struct {
	ID                             string              `json:"id"`
	Name                           string              `json:"name"`
	Type                           string              `json:"type"`
	Notes                          string              `json:"notes"`
	Status                         string              `json:"status"`
	HTTP                           string              `json:"http"`
	Method                         string              `json:"method"`
	Header                         map[string][]string `json:"header"`
	Body                           string              `json:"body"`
	DisableRedirects               bool                `json:"disable_redirects"`
	TCP                            string              `json:"tcp"`
	TCPUseTLS                      bool                `json:"tcp_use_tls"`
	UDP                            string              `json:"udp"`
	GRPC                           string              `json:"grpc"`
	GRPCUseTLS                     bool                `json:"grpc_use_tls"`
	H2PING                         string              `json:"h2ping"`
	H2PingUseTLS                   *bool               `json:"h2ping_use_tls"` // nil means true
	TTL                            string              `json:"ttl"`
	Args                           []string            `json:"args"`
	DockerContainerID              string              `json:"docker_container_id"`
	Shell                          string              `json:"shell"`
	AliasService                   string              `json:"alias_service"`
	AliasNode                      string              `json:"alias_node"`
	OSService                      string              `json:"os_service"`
	TLSServerName                  string              `json:"tls_server_name"`
	TLSSkipVerify                  bool                `json:"tls_skip_verify"`
	Interval                       string              `json:"interval"`
	Timeout                        string              `json:"timeout"`
	OutputMaxSize                  int                 `json:"output_max_size"`
	SuccessBeforePassing           int                 `json:"success_before_passing"`
	FailuresBeforeWarning          int                 `json:"failures_before_warning"`
	FailuresBeforeCritical         int                 `json:"failures_before_critical"`
	DeregisterCriticalServiceAfter string              `json:"deregister_critical_service_after"`
}

// Source says where the service came from.
type Source struct {
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	Origin     string `json:"origin"`
	Attributes Values `json:"attributes"`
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

// Object returns the answer if it is a JSON object.
func (r ProbeResult) Object() Values { return asObject(r.JSON) }

// Values is a JSON object, with the types that encoding/json would give it. Its
// methods return the zero value for a member that is absent or of another type.
type Values map[string]any

// String returns a member that is a string.
func (v Values) String(name string) string {
	s, _ := v[name].(string)
	return s
}

// Bool returns a member that is a boolean.
func (v Values) Bool(name string) bool {
	b, _ := v[name].(bool)
	return b
}

// Int returns a member that is a number, without its fraction.
func (v Values) Int(name string) int {
	if n, ok := v[name].(float64); ok {
		return int(n)
	}
	n, _ := v[name].(int)
	return n
}

// Number returns a member that is a number, and whether it is one.
func (v Values) Number(name string) (float64, bool) {
	if n, ok := v[name].(int); ok {
		return float64(n), true
	}
	n, ok := v[name].(float64)
	return n, ok
}

// Strings returns the strings of a member that is a list.
func (v Values) Strings(name string) []string {
	list, _ := v[name].([]string)
	items, _ := v[name].([]any)
	for _, item := range items {
		if s, ok := item.(string); ok {
			list = append(list, s)
		}
	}
	return list
}

// Object returns a member that is an object.
func (v Values) Object(name string) Values { return asObject(v[name]) }

func asObject(value any) Values {
	if object, ok := value.(map[string]any); ok {
		return object
	}
	object, _ := value.(Values)
	return object
}
