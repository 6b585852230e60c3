# Prometheus alert rules for topofleet. They expect its scrape job to be called "topofleet".
groups:
  - name: topofleet
    rules:
      - alert: TopofleetDown
        expr: up{job="topofleet"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: topofleet on {{ $labels.instance }} does not answer
          description: Schedulers keep their last topology. Read `journalctl -u topofleet-aggregator`.

      - alert: TopofleetNotReady
        expr: topofleet_ready == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: topofleet has published nothing, or cannot store changes
          description: "`topofleet status` says why."

      - alert: TopofleetNoLeader
        expr: max without (instance, pod) (topofleet_leader) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: no head of topofleet leads
          description: Schedulers keep their last topology, and no fault is noticed. `topofleet status` says why.

      - alert: TopofleetCriticalFinding
        expr: topofleet_findings{severity="critical"} > 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.kind }}: {{ $value }} critical"
          description: "`topofleet findings --kind {{ $labels.kind }}` names the place and the remedy."

      # A reboot takes a node's links down for some minutes, and needs nobody.
      - alert: TopofleetWarningFinding
        expr: topofleet_findings{severity="warning",kind!~"link-errors|link-flapping"} > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }}: {{ $value }} to look at"
          description: "`topofleet findings --kind {{ $labels.kind }}` names the place and the remedy."

      # These findings have already ruled a reboot out, so they need no long wait.
      - alert: TopofleetDyingLink
        expr: topofleet_findings{kind=~"link-errors|link-flapping"} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }}: {{ $value }} to look at"
          description: "`topofleet findings --kind {{ $labels.kind }}` names each cable by both ends."

      - alert: TopofleetManyLinksDying
        expr: >-
          topofleet_links_with_events{state="faulty"}
          - min_over_time(topofleet_links_with_events{state="faulty"}[30m]) >= 20
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} links have gone bad within half an hour"
          description: Look for a common cause, such as heat or new firmware. `topofleet links` lists them.

      - alert: TopofleetManyAgentsSilent
        expr: >-
          topofleet_agents_silent / (topofleet_agents_silent + topofleet_agents_connected) > 0.1
          and topofleet_agents_silent >= 4
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the agents are silent"
          description: Changes on those nodes go unseen. `topofleet nodes --agent silent` lists them.

      - alert: TopofleetEngineBehind
        expr: topofleet_engine_applied_revision < ignoring (engine) group_left () topofleet_revision
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.engine }} has not applied the published topology"
          description: "`topofleet status` shows its last result."

      - alert: TopofleetAwaitingApproval
        expr: topofleet_awaiting_approval == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A topology change awaits approval
          description: "`topofleet diff` shows it, and `topofleet approve` publishes it."

      - alert: TopofleetLeftFrozen
        expr: topofleet_frozen == 1
        for: 1d
        labels:
          severity: warning
        annotations:
          summary: topofleet has been frozen for a day
          description: Schedulers get no changes until `topofleet resume`.

      # Past the limit, TopofleetCriticalFinding fires for quarantine-limit.
      - alert: TopofleetQuarantineNearlyFull
        expr: >-
          sum without (state) (topofleet_quarantine_nodes{state="drained"})
          / (topofleet_quarantine_max_nodes > 0) >= 0.8
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The quarantine is {{ $value | humanizePercentage }} full
          description: Once it is full, sick nodes stay in service. `topofleet quarantine` lists those to repair.

      - alert: TopofleetQuarantineStuck
        expr: topofleet_quarantine_nodes{state=~"draining|releasing"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Nodes have been {{ $labels.state }} for 15 minutes
          description: The scheduler has not followed the quarantine. `topofleet status` shows its last result.

      - alert: TopofleetTopologyUnsteady
        expr: changes(topofleet_revision[1h]) > 12
        for: 30m
        labels:
          severity: info
        annotations:
          summary: The topology changed {{ $value }} times in an hour
          description: "`topofleet history` says why. Sites that repartition NVLink for each job can drop this rule."
