// Package stale finds what Consul's catalog lists and is dead, with the cause and the way to remove it for good.
//
// It writes nothing to Consul. A finding without evidence of death is unknown, and has no command.
package stale

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/policy-registrar/registrar/core"
	"github.com/policy-registrar/registrar/core/model"
	"github.com/policy-registrar/registrar/internal/marks"
	"github.com/policy-registrar/registrar/provider/consul"
)

// Cause is why something is listed.
type Cause string

// The causes of what is stale.
const (
	NodeFailed   Cause = "node-failed"
	NodeLeft     Cause = "node-left"
	CatalogOnly  Cause = "catalog-only"
	LongCritical Cause = "long-critical"
	EmptyNode    Cause = "empty-node"
)

// The causes of what is unknown.
const (
	NotAMember  Cause = "not-a-member"
	Disputed    Cause = "disputed"
	Maintenance Cause = "maintenance"
	Critical    Cause = "critical"
	Changing    Cause = "changing"
	External    Cause = "external"
	MaybeEmpty  Cause = "maybe-empty"
)

// Causes are all of them, in the order of a report.
var Causes = []Cause{NodeFailed, NodeLeft, CatalogOnly, LongCritical, EmptyNode, NotAMember, Disputed, Maintenance, Critical, Changing, External, MaybeEmpty}

// Finding is about one instance, or about a node with all of its instances.
type Finding struct {
	Cause     Cause      `json:"cause"`
	Node      string     `json:"node"`
	Instances []Instance `json:"instances"`
	// Reason and Advice name no node or instance, so findings can be grouped by them.
	Reason string `json:"reason"`
	Advice string `json:"advice,omitempty"`
	// CriticalSince is when a run first saw it critical. It may have been so for longer.
	CriticalSince time.Time `json:"critical_since,omitzero"`
	// Command is for a POSIX shell. It is empty if the finding is unknown, or only Advice removes it for good.
	Command string `json:"command,omitempty"`
	// RunOn is the node on which Command must be run, if that matters.
	RunOn string `json:"run_on,omitempty"`
}

// Instance names a service instance, and the registrar that has marked it.
type Instance struct {
	ID        string `json:"id"`
	Service   string `json:"service"`
	Namespace string `json:"namespace,omitempty"`
	Owner     string `json:"owner,omitempty"`
	Source    string `json:"source,omitempty"`
}

// Report holds the findings, sorted by cause and node.
type Report struct {
	Instances int       `json:"instances"`
	Stale     []Finding `json:"stale"`
	Unknown   []Finding `json:"unknown"`
}

// Options are for [Find].
type Options struct {
	// Agent is how the snapshot's agent was reached, for the commands.
	Agent consul.Options
	// History must be that [History.After] the snapshot.
	History     History
	Now         time.Time
	CriticalFor time.Duration
	// IsReadElsewhere is set if the report's reader may be on another host, so that every command needs its RunOn.
	IsReadElsewhere bool
}

const serfHealth = "serfHealth"

type finder struct {
	*Snapshot
	Options
	shell  shell
	report Report
}

// Find judges a snapshot.
func Find(s *Snapshot, opts Options) Report {
	sh := shell{agent: opts.Agent, datacenter: s.datacenter, hasACLs: s.hasACLs, hasNamespaces: s.hasNamespaces}
	f := finder{s, opts, sh, Report{Stale: []Finding{}, Unknown: []Finding{}}}
	for _, node := range s.nodes {
		f.judgeNode(node)
	}
	for _, findings := range [][]Finding{f.report.Stale, f.report.Unknown} {
		slices.SortStableFunc(findings, func(a, b Finding) int {
			return cmp.Or(slices.Index(Causes, a.Cause)-slices.Index(Causes, b.Cause), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Advice, b.Advice))
		})
	}
	return f.report
}

func (f *finder) stale(finding Finding) {
	if f.IsReadElsewhere && finding.Command != "" {
		finding.RunOn = cmp.Or(finding.RunOn, f.local)
	}
	f.report.Stale = append(f.report.Stale, finding)
}

func (f *finder) unknown(finding Finding) { f.report.Unknown = append(f.report.Unknown, finding) }

func newFinding(node string, services ...core.Service) Finding {
	finding := Finding{Node: node, Instances: []Instance{}}
	for _, s := range services {
		owner, source := s.Owner()
		finding.Instances = append(finding.Instances, Instance{s.ID, s.Name, s.Namespace, owner, source})
	}
	return finding
}

func (f Finding) because(cause Cause, reason string) Finding {
	f.Cause, f.Reason = cause, reason
	return f
}

// IsRefutedBy reports whether one of its instances has recovered, by its health and the IDs of its failing checks.
func (f *Finding) IsRefutedBy(health model.Health, failing []string) bool {
	if f.Cause == NodeFailed {
		return !slices.Contains(failing, serfHealth)
	}
	return !f.CriticalSince.IsZero() && health != model.Critical
}

func (f *finder) judgeNode(node string) {
	services, checks, member := f.instances[nodeKey(node)], f.checks[nodeKey(node)], f.members[nodeKey(node)]
	f.report.Instances += len(services)
	var gossip model.Health // as the servers see it; empty if no agent has had the node
	if i := slices.IndexFunc(checks, func(c check) bool { return c.CheckID == serfHealth }); i >= 0 {
		gossip = checks[i].Status
	}
	isUp, hasAgent := member == alive && gossip != model.Critical, member != notListed || gossip != ""
	switch whole := newFinding(node, services...); {
	case slices.ContainsFunc(checks, isMaintenance):
		if hasAgent && !isUp {
			f.unknown(whole.because(Maintenance, "the node is in maintenance mode, so its agent may be down on purpose"))
		}
	case isUp:
		for _, s := range services {
			f.judgeOnAgent(node, s)
		}
	case !hasAgent && len(services) == 0:
		f.judgeEmpty(node, checks)
	case !hasAgent:
		for _, s := range services {
			f.judgeExternal(node, s)
		}
	case member == notListed:
		f.unknown(whole.because(NotAMember, "the node has had an agent, and the member list lacks it; ACLs or a network segment may hide it"))
	case member == failed && gossip != model.Passing:
		f.forceLeave(whole.because(NodeFailed, "the node's agent has failed, and Consul keeps the node in case it returns (by default for 72 hours)"))
	case member == left && gossip != model.Passing:
		f.forceLeave(whole.because(NodeLeft, "the node's agent has left, and the catalog still has the node"))
	default:
		f.unknown(whole.because(Disputed, "this agent and the servers do not agree whether the node is alive"))
	}
}

func (f *finder) forceLeave(finding Finding) {
	const comesBack = "if the agent is started again, it brings its services back"
	const needsAgent = "force-leave, which a gateway refuses by default; run stale with an agent's own address for that"
	switch command := f.shell.forceLeave(finding.Node); {
	case f.isGateway && finding.Cause == NodeLeft:
		finding.Command, finding.Advice = f.shell.deregisterDeadNode(finding.Node), comesBack
	case f.isGateway && len(finding.Instances) > 0: // the leader enters a failed member again, without its services
		finding.Command = f.shell.deregisterDeadNode(finding.Node)
		finding.Advice = comesBack + "; the command removes the services, and the node itself goes only by " + needsAgent
	case f.isGateway:
		finding.Advice = "the node goes sooner only by " + needsAgent
	case command == "":
		finding.Advice = "force-leave cannot take this name; Consul drops the node after its reconnect_timeout"
	default:
		finding.Command, finding.Advice = command, comesBack
	}
	f.stale(finding)
}

func (f *finder) judgeEmpty(node string, checks []check) {
	switch finding := newFinding(node); {
	case len(checks) > 0 && !slices.ContainsFunc(checks, isCritical): // a host that is monitored for its own sake
	case len(checks) > 0 && !f.isLongCritical(&finding, nodeKey(node)):
	case !f.isWhole:
		f.unknown(finding.because(MaybeEmpty, "the node has no agent and shows no service, but some may be hidden or unread; a management token can tell"))
	default:
		var isGuarded bool
		if finding.Command, isGuarded = f.shell.deregisterEmptyNode(node); !isGuarded {
			finding.Advice = "the command also removes whatever has been registered on the node since"
		}
		f.stale(finding.because(EmptyNode, "the node has no agent and no service, and Consul never removes such a node"))
	}
}

func (f *finder) judgeOnAgent(node string, s model.Service) {
	of, finding := keyOf(node, s.Namespace, s.ID), newFinding(node, s)
	switch {
	case s.ID == "consul": // the leader writes it for each server
	case f.notOnAgent[of]:
		finding.Command = f.shell.deregisterLeftover(node, s)
		finding.Advice = "if these stay, the agent's own token may lack the right to remove them"
		f.stale(finding.because(CatalogOnly, "only the catalog has it: the agent of its node does not"))
	case !slices.ContainsFunc(f.checks[of], isMaintenance) && f.isLongCritical(&finding, of):
		f.adviseOnAgent(&finding, s)
		f.stale(finding)
	}
}

const (
	fromSource  = "remove it from its source, or its registrar registers it again; after a one-off apply, apply again with --prune"
	stopWriter  = "first stop whatever writes it, such as Terraform or a sync job"
	reaperDelay = "; no URL can carry this ID, so the command has the agent reap it within two minutes"
)

func (f *finder) adviseOnAgent(finding *Finding, s model.Service) {
	switch m := marks.Read(s.Meta, s.Tags); {
	case m.IsMember(s.ID):
		finding.Advice = "it is a registrar's own entry in its fleet: start that registrar, and deregister this only if it is retired"
	case isDeclared(s):
		finding.Advice = fromSource
		return
	case strings.HasPrefix(s.ID, "_nomad-"):
		finding.Advice = "stop its allocation or agent in Nomad, which registers it again otherwise"
		return
	case m.Owner != "":
		finding.Advice = "first stop the client that registers it through the gateway"
	default:
		finding.Advice = "first stop whatever registers it, and delete it from the agent's configuration files if it is there"
	}
	if f.isGateway && !model.FitsPath(s.ID) { // the check that has it reaped is a registration, which hooks may refuse
		finding.Advice += "; no URL can carry this ID, so run stale on its node with the agent's own address"
		return
	}
	// Only its own agent can remove it: anti-entropy undoes a removal from the catalog.
	sh := f.shell
	if nodeKey(finding.Node) != nodeKey(f.local) {
		sh.isElsewhere, finding.RunOn = true, finding.Node
	}
	if finding.Command = sh.deregister(finding.Node, s); !model.FitsPath(s.ID) {
		finding.Advice += reaperDelay
	}
}

func (f *finder) judgeExternal(node string, s model.Service) {
	of, finding := keyOf(node, s.Namespace, s.ID), newFinding(node, s)
	switch _, isDown := f.oldest(of, nodeKey(node)); {
	case slices.ContainsFunc(f.checks[of], isMaintenance):
	case !isDown && !isDeclared(s):
		f.unknown(finding.because(External, "only the catalog has it, as with any external service, and no check says that it is dead"))
	case !f.isLongCritical(&finding, of, nodeKey(node)):
	case isDeclared(s):
		finding.Advice = fromSource
		f.stale(finding)
	default:
		finding.Command, finding.Advice = f.shell.deregisterExternal(node, s), stopWriter
		f.stale(finding.because(CatalogOnly, fmt.Sprintf("only the catalog has it, it has been critical for at least %s, and there is no agent to remove it", f.CriticalFor)))
	}
}

// isLongCritical completes the finding if so. It reports one that is critical, but not for long or not for certain, as unknown.
func (f *finder) isLongCritical(finding *Finding, of ...model.Key) bool {
	switch seen, isDown := f.oldest(of...); {
	case !isDown:
	case f.Now.Sub(seen.Unchanged) >= f.CriticalFor:
		finding.CriticalSince = seen.Unchanged
		*finding = finding.because(LongCritical, fmt.Sprintf("it has been critical for at least %s, and Consul keeps it until it is deregistered", f.CriticalFor))
		return true
	case f.Now.Sub(seen.First) >= f.CriticalFor:
		finding.CriticalSince = seen.First
		f.unknown(finding.because(Changing, "it was critical at each run, but its check has changed in between, so it may have recovered for a while"))
	default:
		finding.CriticalSince = seen.First
		f.unknown(finding.because(Critical, fmt.Sprintf("it is critical, and Consul does not say since when; a later run will tell whether that lasts %s", f.CriticalFor)))
	}
	return false
}

// oldest returns the earliest times among the critical checks of instances or nodes.
func (f *finder) oldest(owners ...model.Key) (oldest sighting, found bool) {
	oldest = sighting{First: f.Now, Unchanged: f.Now}
	for _, of := range owners {
		for _, c := range f.checks[of] {
			seen, isKnown := f.History[historyKey(of, c)]
			if !isKnown {
				continue
			}
			found = true
			if seen.First.Before(oldest.First) {
				oldest.First = seen.First
			}
			if seen.Unchanged.Before(oldest.Unchanged) {
				oldest.Unchanged = seen.Unchanged
			}
		}
	}
	return oldest, found
}

// isDeclared reports whether a registrar's source has the service, so that a removal would be repaired.
func isDeclared(s model.Service) bool {
	owner, source := s.Owner()
	return owner != "" && source != model.GatewaySource
}

func isCritical(c check) bool { return c.Status == model.Critical }

func isMaintenance(c check) bool {
	return c.CheckID == "_node_maintenance" || strings.HasPrefix(c.CheckID, "_service_maintenance:")
}
