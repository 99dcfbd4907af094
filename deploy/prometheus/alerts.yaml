# What to do about each alert is in docs/operations.md. The rules use only labels that Reins sets
# itself, so they work whatever the scrape job is called.
groups:
  - name: reins-mesh
    rules:
      - alert: ReinsServiceDown
        expr: |
          max by (component) (reins_ready) == 0
            or absent(reins_ready{component="gateway"})
            or absent(reins_ready{component="runtime"})
            or absent(reins_ready{component="tool-registry"})
            or absent(reins_ready{component="tool-executor"})
            or absent(reins_ready{component="memory"})
            or absent(reins_ready{component="evaluator"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of the {{ $labels.component }} is ready

      - alert: ReinsRpcErrors
        expr: |
          sum by (component) (rate(reins_rpc_requests_total{code=~"UNKNOWN|INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m]))
            / sum by (component) (rate(reins_rpc_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.component }} fails {{ $value | humanizePercentage }} of its calls

      - alert: ReinsCertificateExpiring
        expr: min by (component, certificate) (reins_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate of the {{ $labels.component }} expires within 14 days

      - alert: ReinsAuditBacklog
        expr: max(reins_audit_backlog) > 1000
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} events wait to enter the audit log"

      - alert: ReinsTracesDropped
        expr: sum by (component) (rate(reins_trace_spans_total{outcome="failed"}[5m])) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The {{ $labels.component }} cannot export its spans

  - name: reins-runs
    rules:
      - alert: ReinsRunsFailing
        # The second condition keeps one failure of a rarely used agent from paging anyone.
        expr: |
          sum by (agent) (increase(reins_runs_total{state="failed"}[15m]))
            / sum by (agent) (increase(reins_runs_total[15m])) > 0.1
          and sum by (agent) (increase(reins_runs_total{state="failed"}[15m])) >= 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.agent }} fail"

      - alert: ReinsRunsQueued
        expr: max(reins_runs_queued) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runs wait to start"

      - alert: ReinsApprovalsWaiting
        expr: max(reins_approvals_pending) > 0
        for: 4h
        labels: {severity: info}
        annotations:
          summary: The inbox of approvals has not been empty for 4 hours

      - alert: ReinsUnknownOutcomes
        expr: max(reins_unknown_outcomes_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A write may or may not have happened, and waits for a person to say which

      - alert: ReinsScheduleNotStarted
        expr: sum by (outcome) (increase(reins_schedule_times_total{outcome=~"failed|missed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A schedule was due, and started no run ({{ $labels.outcome }})"

      - alert: ReinsDeliveriesFailed
        expr: sum(increase(reins_webhook_attempts_total{state="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An event could not be delivered to a webhook, and is no longer tried

      - alert: ReinsQualityDropped
        expr: max(reins_evaluation_alerts_firing) > 0
        labels: {severity: warning}
        annotations:
          summary: An agent scores worse than its baseline

  - name: reins-dependencies
    rules:
      - alert: ReinsModelErrors
        expr: |
          sum by (model) (rate(reins_model_calls_total{outcome=~"throttled|unavailable|rejected"}[5m]))
            / sum by (model) (rate(reins_model_calls_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to the model {{ $labels.model }} fail"

      - alert: ReinsModelSlow
        expr: histogram_quantile(0.95, sum by (model, le) (rate(reins_model_first_token_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The model {{ $labels.model }} takes over 30 s to begin one reply in twenty

      - alert: ReinsToolErrors
        expr: |
          sum by (tool) (rate(reins_tool_calls_total{outcome!="ok"}[5m]))
            / sum by (tool) (rate(reins_tool_calls_total[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the calls to the tool {{ $labels.tool }} fail"

      - alert: ReinsExecutorsFull
        expr: sum(rate(reins_executor_rejections_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Executors turn calls away for want of capacity

      - alert: ReinsRecallFailing
        expr: sum(rate(reins_memory_recall_failures_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Runs go ahead without long-term memories

      - alert: ReinsFilterBlocks
        expr: sum by (rule) (increase(reins_filter_hits_total{action="block"}[15m])) > 50
        labels: {severity: warning}
        annotations:
          summary: The filter rule {{ $labels.rule }} blocked over 50 texts in 15 minutes
