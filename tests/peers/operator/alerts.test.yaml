# For `promtool test rules`: each alert fires on its fault, and only after its delay.
rule_files:
  - ../../../packaging/monitoring/alerts.yaml
tests:
  - name: a sound cluster with a rebooting node raises nothing
    interval: 1m
    input_series:
      - { series: 'up{job="topofleet"}', values: 1x1500 }
      - { series: 'topofleet_leader{instance="head1"}', values: 1x60 0x1440 }
      - { series: 'topofleet_leader{instance="head2"}', values: 0x61 1x1439 }
      - { series: topofleet_ready, values: 1x1500 }
      - { series: topofleet_frozen, values: 1x60 0x1440 }
      - { series: topofleet_awaiting_approval, values: 0x1500 }
      - { series: topofleet_revision, values: 3x10 4x1490 }
      - { series: 'topofleet_engine_applied_revision{engine="slurm"}', values: 3x12 4x1488 }
      - { series: topofleet_agents_silent, values: 1x1500 }
      - { series: topofleet_quarantine_max_nodes, values: 5x1500 }
      - { series: 'topofleet_quarantine_nodes{state="would-drain"}', values: 5x1500 }
      - { series: 'topofleet_quarantine_nodes{state="draining"}', values: 1x2 0x1498 }
      - { series: 'topofleet_quarantine_nodes{state="drained"}', values: 0x2 1x1498 }
      - { series: topofleet_agents_connected, values: 7x1500 }
      - { series: 'topofleet_findings{kind="missing-link",severity="warning"}', values: 4x10 stale }
      - { series: 'topofleet_findings{kind="unnamed-hca",severity="info"}', values: 9x1500 }
      - { series: 'topofleet_links_with_events{state="faulty"}', values: 30x1500 }
      - { series: 'topofleet_links_with_events{state="watched"}', values: 0+5x1500 }
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[25h])
        eval_time: 25h
        exp_samples: []

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="topofleet"}', values: 0x1500 }
      - { series: topofleet_leader, values: 0x1500 }
      - { series: topofleet_ready, values: 0x1500 }
      - { series: topofleet_frozen, values: 1x1500 }
      - { series: topofleet_awaiting_approval, values: 1x1500 }
      - { series: topofleet_revision, values: 2+1x1500 }
      - { series: 'topofleet_engine_applied_revision{engine="slurm"}', values: 1x1500 }
      - { series: topofleet_agents_silent, values: 36x1500 }
      - { series: topofleet_quarantine_max_nodes, values: 5x1500 }
      - { series: 'topofleet_quarantine_nodes{state="draining"}', values: 1x1500 }
      - { series: 'topofleet_quarantine_nodes{state="drained"}', values: 4x1500 }
      - { series: topofleet_agents_connected, values: 108x1500 }
      - { series: 'topofleet_findings{kind="missing-link",severity="warning"}', values: 4x1500 }
      - { series: 'topofleet_findings{kind="nvlink-fault",severity="critical"}', values: 2x1500 }
      - { series: 'topofleet_findings{kind="link-errors",severity="warning"}', values: 1x1500 }
      - { series: 'topofleet_links_with_events{state="faulty"}', values: 0+1x1500 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1450m
        exp_samples:
          - { labels: '{alertname="TopofleetDown"}', value: 1 }
          - { labels: '{alertname="TopofleetNotReady"}', value: 1 }
          - { labels: '{alertname="TopofleetNoLeader"}', value: 1 }
          - { labels: '{alertname="TopofleetCriticalFinding"}', value: 1 }
          - { labels: '{alertname="TopofleetWarningFinding"}', value: 1 }
          - { labels: '{alertname="TopofleetDyingLink"}', value: 1 }
          - { labels: '{alertname="TopofleetManyLinksDying"}', value: 1 }
          - { labels: '{alertname="TopofleetManyAgentsSilent"}', value: 1 }
          - { labels: '{alertname="TopofleetEngineBehind"}', value: 1 }
          - { labels: '{alertname="TopofleetAwaitingApproval"}', value: 1 }
          - { labels: '{alertname="TopofleetLeftFrozen"}', value: 1 }
          - { labels: '{alertname="TopofleetQuarantineNearlyFull"}', value: 1 }
          - { labels: '{alertname="TopofleetQuarantineStuck"}', value: 1 }
          - { labels: '{alertname="TopofleetTopologyUnsteady"}', value: 1 }
    alert_rule_test:
      - alertname: TopofleetCriticalFinding
        eval_time: 3m
        exp_alerts:
          - exp_labels: { kind: nvlink-fault, severity: critical }
            exp_annotations:
              summary: "nvlink-fault: 2 critical"
              description: "`topofleet findings --kind nvlink-fault` names the place and the remedy."
      - alertname: TopofleetManyAgentsSilent
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: 25% of the agents are silent
              description: Changes on those nodes go unseen. `topofleet nodes --agent silent` lists them.
