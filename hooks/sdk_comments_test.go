package hooks

// sdkComments document the generated types and fields for a plugin's author. The model's own comments are for registrar's.
var sdkComments = map[string]string{
	"Caller":             "Caller is the client of the gateway.",
	"Caller.Token":       "Token is nil without a token, without ACLs, and unless the gateway has resolve_tokens.",
	"Caller.UID":         "UID is nil except on a unix socket.",
	"Certificate":        "Certificate is a client certificate that has been verified.",
	"Check":              "Check is a health check. ID and Type are always set; durations are text, such as \"10s\".",
	"Check.H2PingUseTLS": "H2PingUseTLS is nil for true.",
	"Consul":             "Consul describes the agent. Version is empty while it is unknown.",
	"Input":              "Input is what a plugin is asked about.",
	"Input.Caller": "Caller and Previous are nil except at the gateway. Previous is what is registered\n" +
		"under the service's ID, and is shown only to the validate phase.",
	"Input.Live":   "Live is set only for a canary under `check --nomad`, to the service that it will run beside.",
	"Input.Params": "Params are those of the plugin's block in the configuration. With package setup, calls share them and must not change them.",
	"Input.Probes": "Probes has the last result of each probe that has run for the service, by the probe's name.\n" +
		"It is shown only to the mutate phase, and may change only tags, meta and weights.",
	"NamedPort":    "NamedPort is one port of a multi-port service.",
	"Node":         "Node is the Consul node that the service is registered on.",
	"Node.Address": "Address is where a service without an address of its own is reached. It is empty if it is not known.",
	"Node.TaggedAddresses": "TaggedAddresses are set only where a client may have chosen them: in a write to the catalog, and for a service\n" +
		"without an agent. DNS answers with lan_ipv4 or lan_ipv6 in place of Address.",
	"ProbeResult": "ProbeResult is an answer, or only an Error. Test for an Error, and for an absent result, before\n" +
		"the Code: both leave it 0, which is also the status of a command that succeeds.",
	"ProbeResult.Code":        "Code is the HTTP status, or the exit status.",
	"ProbeResult.JSON":        "JSON is the whole answer, with the types that encoding/json would give it, or nil if it is not JSON.",
	"ProbeResult.Output":      "Output is the first 4 KiB of the body, or of the standard output.",
	"Service":                 "Service is a service as the hooks before this one have left it.",
	"Source":                  "Source says where the service came from.",
	"TaggedAddress":           "TaggedAddress is where a service is reached from one network, such as \"wan\".",
	"TemplatedPolicy":         "TemplatedPolicy is a policy that Consul makes from a template. Name is the template's variable, if it has one.",
	"Token":                   "Token is what Consul says of the caller's token. Policies are those that are attached directly.",
	"Token.ServiceIdentities": "ServiceIdentities and NodeIdentities include those of the templates builtin/service and builtin/node.",
	"Weights":                 "Weights are an instance's DNS SRV weights by health status.",
}
