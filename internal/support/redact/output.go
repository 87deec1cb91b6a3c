package redact

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
)

// OutputLeftOut stands for a check's output of which [Output] can say nothing.
const OutputLeftOut = "its output is not shown, since it may hold a secret"

var (
	// httpAnswer is the start of what Consul and registrar write of an HTTP check that was answered.
	httpAnswer = regexp.MustCompile(`^HTTP [A-Z]+.*?: ([1-5]\d\d)\b`)
	// knownStart is the start of an output that Consul or registrar has worded, up to where others' words may begin.
	knownStart = regexp.MustCompile(`^(` + strings.Join([]string{
		`exit status -?\d{1,3}\b`,
		`timed out after [\d.hmµns]{2,16}`,
		`Timed out \([\d.hmµns]{2,16}\) running check`,
		`TTL expired`,
		`Agent not live or unreachable`,
		`not run, so the last result stands`,
		`the aliased (service is not registered|checks are (warning|critical))`,
		`the method or the URL is malformed`,
		`no running process has the definition of this check(, and the service's port (is open|fails))?`,
		`another process finds it (warning|critical)`,
	}, "|") + `)`)
	// dialled is the address in an error of Go's package net.
	dialled = regexp.MustCompile(`\bdial (tcp|udp) (` + ipAddress + `):\d{1,5}:`)
	// grpcState is what a gRPC health service said.
	grpcState = regexp.MustCompile(`\b(NOT_SERVING|SERVICE_UNKNOWN|gRPC status \d{1,2})\b`)
)

// causes are what a failure is called, by a phrase in its text. The first that is found counts.
var causes = []struct{ phrase, cause string }{
	{"is still running", "the command timed out earlier and is still running"},
	{"connection refused", "connection refused"},
	{"actively refused", "connection refused"},
	{"connection reset", "connection reset"},
	{"no such host", "no such host"},
	{": lookup ", "the host's name cannot be looked up"},
	{"no route to host", "no route to host"},
	{"network is unreachable", "network is unreachable"},
	{"i/o timeout", "timed out"},
	{"deadline exceeded", "timed out"},
	{"Timeout exceeded", "timed out"},
	{"unknown authority", "the certificate is signed by an unknown authority"},
	{"certificate has expired", "the certificate has expired or is not yet valid"},
	{"x509: ", "the certificate is not valid for this host"},
	{"HTTP response to HTTPS client", "the endpoint does not speak TLS"},
	{"tls: ", "the TLS handshake failed"},
	{"malformed HTTP", "the answer is not HTTP"},
	{"stopped after 10 redirects", "too many redirects"},
	{": EOF", "the connection was closed without an answer"},
	{"not serving", "not serving"},
	{"executable file not found", "the command was not found"},
	{"no such file or directory", "no such file or directory"},
	{"permission denied", "permission denied"},
	{"could not be run", "the command could not be run"},
	{"the request failed", "the request failed"},
}

// Output says why a check fails, by its output. What an endpoint answers or a script prints may hold any secret
// in any encoding, even one that is no longer known. So none of it is copied: the result has only numbers and
// words of this file.
func Output(output string) string {
	output = strings.TrimSpace(output)
	if output == "" {
		return ""
	}
	if answer := httpAnswer.FindStringSubmatch(output); answer != nil {
		code, _ := strconv.Atoi(answer[1])
		return "HTTP " + HTTPStatus(code)
	}
	if start := knownStart.FindString(output); start != "" {
		return start
	}
	if strings.HasPrefix(output, "Aliased check ") {
		return "an aliased check fails"
	}
	if state := grpcState.FindString(output); state != "" {
		return "not serving: " + state
	}
	if cause := Cause(output); cause != "" {
		return cause
	}
	return OutputLeftOut
}

// Cause names the failure of a call or a command without quoting its error, which may quote an answer.
// It is empty if the failure is of no known kind. A cause has itself as its cause.
func Cause(failure string) string {
	for _, c := range causes {
		if !strings.Contains(failure, c.phrase) && !strings.Contains(failure, c.cause) {
			continue
		}
		if address := dialled.FindString(failure); address != "" {
			return address + " " + c.cause
		}
		return c.cause
	}
	return ""
}

// HTTPStatus gives a code its standard words. Those of the answer are the server's own.
func HTTPStatus(code int) string {
	return strings.TrimSpace(fmt.Sprint(code, " ", http.StatusText(code)))
}
