package modern_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/policy-registrar/registrar/internal/testenv"
)

// compared is the version whose real agent has given the answers.
const compared = "1.16.4"

// exchange is a call of testdata/answers.txt, which describes its own format.
type exchange struct {
	line                      int
	token, method, path, body string
	wants                     []string
}

var callPattern = regexp.MustCompile(`^(?:as (\w+): )?([A-Z]+) (\S+) ?(.*)$`)

func readExchanges(t *testing.T, name string) (all []exchange) {
	for i, line := range strings.Split(string(testenv.ReadFile(t, "testdata/"+name)), "\n") {
		want, isWant := strings.CutPrefix(line, "\t")
		switch call := callPattern.FindStringSubmatch(line); {
		case line == "" || line[0] == '#':
		case isWant:
			all[len(all)-1].wants = append(all[len(all)-1].wants, want)
		case call == nil:
			t.Fatalf("%s:%d is neither a call nor an answer", name, i+1)
		default:
			all = append(all, exchange{line: i + 1, token: call[1], method: call[2], path: call[3], body: call[4]})
		}
	}
	return all
}

// fault makes the call, and says how the answer differs.
func (e exchange) fault(t *testing.T, address, token string) string {
	path, header, _ := strings.Cut(e.path, "#")
	req, err := http.NewRequestWithContext(t.Context(), e.method, "http://"+address+"/v1/"+path, strings.NewReader(e.body))
	testenv.Must(t, err)
	req.Header.Set("X-Consul-Token", token)
	if name, value, isSet := strings.Cut(header, "="); isSet {
		req.Header.Set(name, value)
	}
	resp, err := http.DefaultClient.Do(req)
	testenv.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	testenv.Must(t, err)
	answer := strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", oneLine(body)))

	for _, want := range e.wants {
		var holds bool
		switch word, rest, _ := strings.Cut(want, " "); word {
		case "has", "lacks":
			holds = matches("…"+rest+"…", answer) == (word == "has")
		case "header":
			name, value, _ := strings.Cut(rest, "=")
			holds = resp.Header.Get(name) == value
		default:
			holds = matches(want, answer)
		}
		if !holds {
			return fmt.Sprintf("want %s\n got %s\n%v", want, answer, resp.Header)
		}
	}
	return ""
}

// oneLine sorts the keys of JSON, and gives any other text single spaces.
func oneLine(body []byte) string {
	var tree any
	if json.Unmarshal(body, &tree) == nil {
		body, _ = json.Marshal(tree)
	}
	return strings.Join(strings.Fields(string(body)), " ")
}

func matches(pattern, text string) bool {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*") + "$").MatchString(text)
}

func replay(t *testing.T, name string, agent *testenv.Agent, tokens map[string]string) {
	if strings.Contains(agent.Version, "+ent") {
		t.Skip("the answers are those of the community edition")
	}
	for _, e := range readExchanges(t, name) {
		token, isKnown := tokens[cmp.Or(e.token, "root")]
		if !isKnown {
			continue
		}
		var fault string
		testenv.Poll(func() bool { // the catalog follows the agent a moment later
			fault = e.fault(t, agent.Address, token)
			return fault == "" || e.method != http.MethodGet || !regexp.MustCompile(`^(catalog|health)/`).MatchString(e.path)
		})
		if fault != "" || len(e.wants) == 0 {
			t.Errorf("%s:%d: %s %s %s\n%s", name, e.line, e.method, e.path, e.body, cmp.Or(fault, "no answer is given"))
		}
	}
}

// The same answers are wanted of the played agent and, under make test-consul, of a real one.
func TestAnswersWithoutACLs(t *testing.T) {
	t.Parallel()
	replay(t, "answers.txt", testenv.Consul(t, testenv.AgentOptions{As: compared}), map[string]string{"root": "", "open": ""})
}

func TestAnswersWithACLs(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{As: compared, ACLs: true})
	replay(t, "answers.txt", agent, map[string]string{
		"root": testenv.RootToken, "manager": testenv.RootToken, "nobody": "", "stranger": "99999999-2222-3333-4444-555555555555",
		"reader": agent.Token(t, "reader", `service "web" { policy = "read" }`).SecretID,
	})
}

func TestAnswersUnderRateLimits(t *testing.T) {
	t.Parallel()
	agent := testenv.Consul(t, testenv.AgentOptions{As: compared, ConfigDir: t.TempDir()})
	agent.ExhaustLimits(t)
	replay(t, "limited.txt", agent, map[string]string{"root": ""})
}
