# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  # A healthy registrar, with one burst of repairs after an agent was wiped.
  - interval: 1m
    input_series:
      - {series: 'up{job="registrar"}', values: 1x60}
      - {series: 'registrar_last_sync_success_timestamp_seconds', values: 0+60x60}
      - {series: 'registrar_catalog_unreadable', values: 0x60}
      - {series: 'registrar_services{state="synced"}', values: 50x60}
      - {series: 'registrar_services{state="failing"}', values: 0x10 1x2 0x46}
      - {series: 'registrar_source_up', values: 1x60}
      - {series: 'registrar_last_reload_successful', values: 1x60}
      - {series: 'registrar_credentials_refused', values: 0x60}
      - {series: 'registrar_last_good_hooks_in_force', values: 1 0x59}
      - {series: 'registrar_services_outdated', values: 0x10 3x30 0x18}
      - {series: 'registrar_drift_repaired_total', values: 0x10 50x49}
      - {series: 'registrar_watch_events_total{result="delivered"}', values: 0+1x60}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 60m, exp_samples: []}

  # Everything is wrong.
  - interval: 1m
    input_series:
      - {series: 'up{job="registrar"}', values: 0x60}
      - {series: 'registrar_last_sync_success_timestamp_seconds', values: 0x60}
      - {series: 'registrar_catalog_unreadable', values: 1x60}
      - {series: 'registrar_services{state="conflict"}', values: 1x60}
      - {series: 'registrar_services{state="held"}', values: 1x60}
      - {series: 'registrar_source_up', values: 0x60}
      - {series: 'registrar_last_reload_successful', values: 0x60}
      - {series: 'registrar_credentials_refused', values: 1x60}
      - {series: 'registrar_last_good_hooks_in_force', values: 1x60}
      - {series: 'registrar_services_outdated', values: 1x60}
      - {series: 'registrar_drift_repaired_total', values: 0+6x60}
      - {series: 'registrar_watch_events_total{result="dropped"}', values: 0+1x60}
    promql_expr_test:
      - expr: 'count(count by (alertname) (ALERTS{alertstate="firing"}))'
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 12}]

  # A start on the last good hooks, which are mended, and services whose clients do not come back.
  - interval: 1m
    input_series:
      - {series: 'registrar_last_good_hooks_in_force{instance="n1"}', values: 1x9 0x60}
      - {series: 'registrar_services_outdated{instance="n1"}', values: 2x70}
    alert_rule_test:
      - alertname: RegistrarOnLastGoodHooks
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The hooks of registrar on n1 did not load or were refused at its start, and older ones are in force."}
      - {alertname: RegistrarOnLastGoodHooks, eval_time: 10m, exp_alerts: []}
      - {alertname: RegistrarServicesOutdated, eval_time: 59m, exp_alerts: []}
      - alertname: RegistrarServicesOutdated
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The hooks on n1 would now treat 2 of its gateway's services differently. Their clients must register them again."}

  # One bundle server stops after 10 minutes. Another is polled once an hour, which is no fault.
  - interval: 1m
    input_series:
      - {series: 'registrar_bundle_up{instance="n1",bundle="https://b/shop"}', values: 1x10 0x50}
      - {series: 'registrar_bundle_last_answer_timestamp_seconds{instance="n1",bundle="https://b/shop",revision="r7"}', values: 0+60x10 600x50}
      - {series: 'registrar_bundle_up{instance="n1",bundle="https://b/slow"}', values: 1x60}
      - {series: 'registrar_bundle_last_answer_timestamp_seconds{instance="n1",bundle="https://b/slow",revision="r1"}', values: 0x60}
    alert_rule_test:
      - {alertname: RegistrarBundleStale, eval_time: 25m, exp_alerts: []}
      - alertname: RegistrarBundleStale
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, bundle: "https://b/shop", revision: r7}
            exp_annotations: {summary: "n1 is stuck on revision 'r7' of https://b/shop, whose server last answered 20m 0s ago."}

  # Hooks move most services of one node. On another they are refused, which is a failed reload.
  - interval: 1m
    input_series:
      - {series: 'registrar_mass_moves_total{instance="n1",result="applied"}', values: 0x5 1x30}
      - {series: 'registrar_mass_moves_total{instance="n2",result="refused"}', values: 0x5 1x30}
    alert_rule_test:
      - alertname: RegistrarServicesMoved
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1, result: applied}
            exp_annotations: {summary: "New hooks on n1 have changed the name, address or port of most of its services."}
      - {alertname: RegistrarServicesMoved, eval_time: 30m, exp_alerts: []}

  # The lead of one source passes on. Nobody takes up that of another.
  - interval: 1m
    input_series:
      - {series: 'registrar_election_leading{instance="n1",owner="o",source="a"}', values: 1x4 0x20}
      - {series: 'registrar_election_leading{instance="n2",owner="o",source="a"}', values: 0x4 1x20}
      - {series: 'registrar_election_leading{instance="n1",owner="o",source="b"}', values: 1x4 0x20}
      - {series: 'registrar_election_failing{instance="n1",owner="o",source="b"}', values: 0x4 1x20}
    alert_rule_test:
      - {alertname: RegistrarNoLeader, eval_time: 4m, exp_alerts: []}
      - alertname: RegistrarNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, owner: o, source: b}
            exp_annotations: {summary: "Nobody leads the source b of o, so the statuses of its checks stand still."}
      - alertname: RegistrarElectionFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, owner: o, source: b}
            exp_annotations: {summary: "n1 cannot stand for the lead of b, or leads and has a problem that its status names."}

  # A healthy fleet. Its coordinator changes, a member restarts, and a slow roll-out spends 20 minutes in each stage.
  - interval: 1m
    input_series:
      - {series: 'registrar_fleet_coordinator{instance="n1"}', values: 1x10 0x59}
      - {series: 'registrar_fleet_coordinator{instance="n2"}', values: 0x11 1x58}
      - {series: 'registrar_fleet_audit_timestamp_seconds{instance="n1"}', values: 0+60x10 stale}
      - {series: 'registrar_fleet_audit_timestamp_seconds{instance="n2"}', values: _x12 0 780+60x57}
      - {series: 'registrar_fleet_audit_findings{hook="team",kind="warning"}', values: 4x70}
      - {series: 'registrar_fleet_members{release="a",state="ok"}', values: 50x70}
      - {series: 'registrar_fleet_members{release="a",state="down"}', values: _x20 1x5 stale}
      - {series: 'registrar_fleet_rollout_percent', values: 1x19 10x19 50x19 0x10}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}

  # In one fleet nobody wins the lock. In another, the only candidate stops.
  - interval: 1m
    input_series:
      - {series: 'registrar_fleet_coordinator{job="a",instance="n1"}', values: 0x60}
      - {series: 'registrar_fleet_coordinator{job="a",instance="n2"}', values: 0x60}
      - {series: 'registrar_fleet_coordinator{job="b",instance="n3"}', values: 1x10 stale}
      - {series: 'registrar_fleet_rollout_percent{job="without candidates"}', values: 0x60}
    alert_rule_test:
      - alertname: RegistrarFleetHasNoCoordinator
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: a}
            exp_annotations: {summary: "The fleet has no coordinator. Nothing audits the catalog or frees the claims of dead nodes."}
          - exp_labels: {severity: warning, job: b}
            exp_annotations: {summary: "The fleet has no coordinator. Nothing audits the catalog or frees the claims of dead nodes."}

  # A roll-out is halted by members that are down, and the last audit, which is long ago, had denials.
  - interval: 1m
    input_series:
      - {series: 'registrar_fleet_audit_timestamp_seconds{instance="n1"}', values: 60x60}
      - {series: 'registrar_fleet_audit_findings{instance="n1",hook="team",kind="denied",team="shop"}', values: 2x60}
      - {series: 'registrar_fleet_audit_findings{instance="n1",hook="team",kind="denied",team="pay"}', values: 1x60}
      - {series: 'registrar_fleet_members{instance="n1",release="a",state="down"}', values: 2x60}
      - {series: 'registrar_fleet_members{instance="n1",release="b",state="down"}', values: 1x60}
      - {series: 'registrar_fleet_members{instance="n1",release="b",state="problem"}', values: 4x60}
      - {series: 'registrar_fleet_rollout_percent{instance="n1"}', values: 1x4 10x55}
      - {series: 'registrar_fleet_rollout_percent{instance="n2"}', values: 1x4 10x55}
    alert_rule_test:
      - alertname: RegistrarFleetAuditStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1}
            exp_annotations: {summary: "The coordinator on n1 has not audited the catalog for over 10 minutes."}
      - alertname: RegistrarFleetAuditDenies
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, hook: team}
            exp_annotations: {summary: "The hook team has 3 denials of instances that are in the catalog. See `registrar audit`."}
      - alertname: RegistrarFleetMembersFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, state: down}
            exp_annotations: {summary: "3 of the fleet's members are in the state down. See `registrar fleet status`."}
          - exp_labels: {severity: warning, state: problem}
            exp_annotations: {summary: "4 of the fleet's members are in the state problem. See `registrar fleet status`."}
      - {alertname: RegistrarFleetRolloutStuck, eval_time: 34m, exp_alerts: []}
      - alertname: RegistrarFleetRolloutStuck
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, percent: "10"}
            exp_annotations: {summary: "A roll-out has been at 10% for 30 minutes. Run `registrar fleet apply` again, or `registrar fleet rollback`."}
