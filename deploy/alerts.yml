# Prometheus alerting rules for one installation of Latchwork. See docs/operations.md#alerts.
#
# Every process reports the same gauges, so the rules never add them up. Counters are added up.
groups:
  - name: latchwork-service
    rules:
      - alert: LatchworkSilent
        expr: absent(latchwork_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No Latchwork process is reporting metrics, so no other alert can fire.
          action: Check that the API, the workers and the collector are running.

      - alert: LatchworkNotReady
        expr: min(latchwork_ready) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A process cannot write to Postgres, or cannot reach Temporal.
          action: Its log and its /readyz say which.

      - alert: LatchworkNoWorkers
        expr: max(latchwork_workers) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No worker is alive.
          action: Read the workers' logs, and start them again.

      - alert: LatchworkRunsUnserved
        expr: max(latchwork_runs_unserved) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No live worker has the agent of some open runs.
          action: Start that app's workers, deploy the agent again, or cancel the runs.

      - alert: LatchworkRunsQueued
        expr: max(latchwork_queue_age_seconds) > 60
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Runs keep waiting over a minute for a worker.
          action: Add workers. If those that you have are idle, look at Temporal.

      # A busy outbox often holds a few entries. It is moving if any process found it empty.
      - alert: LatchworkOutboxStuck
        expr: min(latchwork_outbox_size) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Starts and decisions that the API accepted are not reaching Temporal.
          action: Check Temporal. They are delivered once it accepts them.

      - alert: LatchworkSweepStopped
        expr: max(latchwork_sweep_age_seconds) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: >-
            The sweep has stopped. Lost workflows go unnoticed, and mutations would wait after a
            restart of Postgres.
          action: Check Temporal's visibility store.

      - alert: LatchworkWebhookLate
        expr: max(latchwork_webhooks_age_seconds) > 300
        labels: { severity: warning }
        annotations:
          summary: A webhook is failing, paused or stopped.
          action: "`latchwork webhooks list` says which."

      - alert: LatchworkWebhookBacklogRising
        expr: max(latchwork_webhooks_backlog) > max(latchwork_webhooks_backlog offset 10m)
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Events are arising faster than a webhook accepts them.
          action: "`latchwork webhooks list` says which."

  - name: latchwork-people
    rules:
      - alert: LatchworkRunsNeedPerson
        expr: |
          max by (latchwork_stop_reason) (latchwork_runs_halted{
            latchwork_stop_reason=~"unknown_outcome|restored|workflow_lost|code_changed|fault|provider_denied"
          }) > 0
        labels: { severity: critical }
        annotations:
          summary: Runs have halted as {{ $labels.latchwork_stop_reason }}.
          action: "`latchwork incidents` lists them."

      - alert: LatchworkApprovalsExpiring
        expr: max(latchwork_approvals_expiring) > 0
        labels: { severity: warning }
        annotations:
          summary: Pending approvals have less than a quarter of their time left.
          action: Have someone work through the inbox.

      # A counter first appears with the value 1, which `increase` does not see as a rise. So this
      # also looks for a series that is new.
      - alert: LatchworkApprovalExpired
        expr: |
          sum by (gen_ai_agent_name, gen_ai_tool_name) (
            increase(latchwork_approval_wait_seconds_count{latchwork_status="expired"}[15m]) > 0
            or (
              last_over_time(latchwork_approval_wait_seconds_count{latchwork_status="expired"}[15m])
              unless last_over_time(latchwork_approval_wait_seconds_count[1d] offset 15m)
            )
          )
        labels: { severity: warning }
        annotations:
          summary: A call of {{ $labels.gen_ai_tool_name }} was refused, because its approval expired.
          action: "`latchwork incidents` lists the runs."

      - alert: LatchworkScheduleBlocked
        expr: max(latchwork_schedules_blocked) > 0
        labels: { severity: warning }
        annotations:
          summary: An open run has kept its schedule from firing.
          action: "`latchwork incidents` names the run. Help it to finish, or cancel it."

  # These say that an agent or its model has got worse. Each compares the last hour with the day
  # before it, and ignores numbers that are too small to mean anything.
  - name: latchwork-agents
    rules:
      - alert: LatchworkMoreRunsStop
        expr: |
          sum by (gen_ai_agent_name) (increase(latchwork_runs_total{latchwork_status=~"halted|failed"}[1h])) >= 5
          unless
            sum by (gen_ai_agent_name) (increase(latchwork_runs_total{latchwork_status=~"halted|failed"}[1h]))
            / sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1h]))
          <= 2 *
            sum by (gen_ai_agent_name) (increase(latchwork_runs_total{latchwork_status=~"halted|failed"}[1d] offset 1h))
            / sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1d] offset 1h))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The share of runs of {{ $labels.gen_ai_agent_name }} that halt or fail has doubled.
          action: "`latchwork incidents` gives their stop reasons."

      - alert: LatchworkMoreGuardsFire
        expr: |
          sum by (gen_ai_agent_name) (increase(latchwork_guards_total[1h])) >= 10
          unless
            sum by (gen_ai_agent_name) (increase(latchwork_guards_total[1h]))
            / sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1h]))
          <= 2 *
            sum by (gen_ai_agent_name) (increase(latchwork_guards_total[1d] offset 1h))
            / sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1d] offset 1h))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Guards fire twice as often in a run of {{ $labels.gen_ai_agent_name }}.
          action: Read the steps of its latest runs.

      - alert: LatchworkRunsCostMore
        expr: |2
            sum by (gen_ai_agent_name) (increase(latchwork_cost_total[1h]))
            / (sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1h])) >= 10)
          > 2 *
            sum by (gen_ai_agent_name) (increase(latchwork_cost_total[1d] offset 1h))
            / sum by (gen_ai_agent_name) (increase(latchwork_runs_total[1d] offset 1h))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A run of {{ $labels.gen_ai_agent_name }} costs twice as much as before.
          action: "`latchwork usage` shows where the money goes."
