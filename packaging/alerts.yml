# Alert rules for Prometheus. They expect the scrape job to be named "registrar".
groups:
  - name: registrar
    rules:
      - alert: RegistrarDown
        expr: up{job="registrar"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "registrar on {{ $labels.instance }} is down. Services stay registered, but nothing follows their sources, and clients of its gateway cannot reach Consul."

      - alert: RegistrarNotSyncing
        expr: time() - registrar_last_sync_success_timestamp_seconds > 120
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "registrar on {{ $labels.instance }} cannot read the provider {{ $labels.provider }}."

      - alert: RegistrarCatalogUnreadable
        expr: registrar_catalog_unreadable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.instance }} cannot reach the catalog."

      - alert: RegistrarNoLeader
        expr: max by (owner, source) (registrar_election_leading) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nobody leads the source {{ $labels.source }} of {{ $labels.owner }}, so the statuses of its checks stand still."

      - alert: RegistrarElectionFailing
        expr: registrar_election_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot stand for the lead of {{ $labels.source }}, or leads and has a problem that its status names."

      - alert: RegistrarServicesFailing
        expr: registrar_services{state=~"failing|conflict"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has services of {{ $labels.source }} in the state {{ $labels.state }}."

      - alert: RegistrarServicesRefused
        expr: registrar_services{state=~"denied|retained|held"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has services of {{ $labels.source }} in the state {{ $labels.state }}."

      - alert: RegistrarServicesOutdated
        expr: registrar_services_outdated > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The hooks on {{ $labels.instance }} would now treat {{ $value }} of its gateway's services differently. Their clients must register them again."

      - alert: RegistrarSourceFailing
        expr: registrar_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} on {{ $labels.instance }} cannot be read in full."

      - alert: RegistrarReloadFailed
        expr: registrar_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "registrar on {{ $labels.instance }} runs on its previous settings. Mend them before a restart."

      - alert: RegistrarOnLastGoodHooks
        expr: registrar_last_good_hooks_in_force == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The hooks of registrar on {{ $labels.instance }} did not load or were refused at its start, and older ones are in force."

      - alert: RegistrarServicesMoved
        expr: increase(registrar_mass_moves_total{result="applied"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "New hooks on {{ $labels.instance }} have changed the name, address or port of most of its services."

      - alert: RegistrarBundleStale
        expr: (time() - registrar_bundle_last_answer_timestamp_seconds) and ignoring (revision) registrar_bundle_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is stuck on revision '{{ $labels.revision }}' of {{ $labels.bundle }}, whose server last answered {{ $value | humanizeDuration }} ago."

      - alert: RegistrarRotationFailed
        expr: registrar_credentials_refused > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A new token or certificate on {{ $labels.instance }} is not in force. Do not revoke the old one."

      - alert: RegistrarKeepsRepairing
        expr: increase(registrar_drift_repaired_total[15m]) > 10
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps editing the services of registrar on {{ $labels.instance }}."

      - alert: RegistrarWatchLosesEvents
        expr: sum without (result) (increase(registrar_watch_events_total{result!="delivered"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The watch {{ $labels.watch }} on {{ $labels.instance }} has lost events."

  # These take all that Prometheus scrapes for one fleet. For several, add the label that tells them apart to each "by".
  - name: registrar-fleet
    rules:
      - alert: RegistrarFleetHasNoCoordinator
        # The second half keeps it firing for a day after the last candidate has stopped answering.
        expr: (max by (job) (registrar_fleet_coordinator) or 0 * max by (job) (max_over_time(registrar_fleet_coordinator[1d]))) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The fleet has no coordinator. Nothing audits the catalog or frees the claims of dead nodes."

      - alert: RegistrarFleetAuditStale
        expr: time() - registrar_fleet_audit_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The coordinator on {{ $labels.instance }} has not audited the catalog for over 10 minutes."

      - alert: RegistrarFleetAuditDenies
        expr: max by (job, hook) (sum without (team) (registrar_fleet_audit_findings{kind="denied"})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The hook {{ $labels.hook }} has {{ $value }} denials of instances that are in the catalog. See `registrar audit`."

      - alert: RegistrarFleetMembersFailing
        expr: max by (job, state) (sum without (release) (registrar_fleet_members{state=~"down|problem"})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the fleet's members are in the state {{ $labels.state }}. See `registrar fleet status`."

      - alert: RegistrarFleetRolloutStuck
        expr: count_values by (job) ("percent", max by (job) (registrar_fleet_rollout_percent) > 0)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A roll-out has been at {{ $labels.percent }}% for 30 minutes. Run `registrar fleet apply` again, or `registrar fleet rollback`."
