# promtool test rules deploy/prometheus/alerts.test.yaml
#
# Each case has a series that should fire its alert, and where it can, a similar one that should not.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a service is down when no replica is ready, or none is scraped
    interval: 1m
    input_series:
      - series: reins_ready{component="gateway", instance="a"}
        values: 0x20
      - series: reins_ready{component="gateway", instance="b"}
        values: 1x20
      - series: reins_ready{component="runtime"}
        values: 1x5 0x15
      - series: reins_ready{component="memory"}
        values: 1x5 stale
      - series: reins_ready{component="tool-registry"}
        values: 1x20
      - series: reins_ready{component="tool-executor"}
        values: 1x20
      - series: reins_ready{component="evaluator"}
        values: 1x20
    alert_rule_test:
      - {alertname: ReinsServiceDown, eval_time: 7m, exp_alerts: []}
      - alertname: ReinsServiceDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, component: runtime}
            exp_annotations:
              summary: No replica of the runtime is ready
          - exp_labels: {severity: critical, component: memory}
            exp_annotations:
              summary: No replica of the memory is ready

  - name: a server's faults count, and a client's mistakes do not
    interval: 1m
    input_series:
      - series: reins_rpc_requests_total{component="runtime", code="OK"}
        values: 0+90x20
      - series: reins_rpc_requests_total{component="runtime", code="UNAVAILABLE"}
        values: 0+10x20
      - series: reins_rpc_requests_total{component="gateway", code="UNAUTHENTICATED"}
        values: 0+50x20
    alert_rule_test:
      - {alertname: ReinsRpcErrors, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsRpcErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, component: runtime}
            exp_annotations:
              summary: The runtime fails 10% of its calls

  - name: a certificate with 13 days left, and one with 15
    interval: 1m
    input_series:
      - series: reins_certificate_expiry_timestamp_seconds{component="gateway", certificate="public"}
        values: 1123200x20
      - series: reins_certificate_expiry_timestamp_seconds{component="gateway", certificate="mesh"}
        values: 1296000x20
    alert_rule_test:
      - {alertname: ReinsCertificateExpiring, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsCertificateExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, component: gateway, certificate: public}
            exp_annotations:
              summary: The public certificate of the gateway expires within 14 days

  - name: replicas report the same backlog, which is not summed
    interval: 1m
    input_series:
      - series: reins_audit_backlog{instance="a"}
        values: 600x10 5000x10
      - series: reins_audit_backlog{instance="b"}
        values: 600x10 5000x10
    alert_rule_test:
      - {alertname: ReinsAuditBacklog, eval_time: 10m, exp_alerts: []}
      - alertname: ReinsAuditBacklog
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 5000 events wait to enter the audit log

  - name: a lasting failure to export, and a passing one
    interval: 1m
    input_series:
      - series: reins_trace_spans_total{component="runtime", outcome="failed"}
        values: 0+9x20
      - series: reins_trace_spans_total{component="gateway", outcome="failed"}
        values: 0 9x20
      - series: reins_trace_spans_total{component="gateway", outcome="exported"}
        values: 0+9x20
    alert_rule_test:
      - {alertname: ReinsTracesDropped, eval_time: 10m, exp_alerts: []}
      - alertname: ReinsTracesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, component: runtime}
            exp_annotations:
              summary: The runtime cannot export its spans

  - name: many failed runs, and one failure of a rare agent
    interval: 1m
    input_series:
      - series: reins_runs_total{agent="support", state="failed"}
        values: 0+2x20
      - series: reins_runs_total{agent="support", state="succeeded"}
        values: 0+8x20
      - series: reins_runs_total{agent="rare", state="failed"}
        values: 0x9 1x10
      - series: reins_runs_total{agent="busy", state="failed"}
        values: 0+2x20
      - series: reins_runs_total{agent="busy", state="succeeded"}
        values: 0+98x20
    alert_rule_test:
      - {alertname: ReinsRunsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: ReinsRunsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, agent: support}
            exp_annotations:
              summary: 20% of the runs of support fail

  - name: a burst that drains, then a queue that stays
    interval: 1m
    input_series:
      - series: reins_runs_queued
        values: 900x5 0x5 300x15
    alert_rule_test:
      - {alertname: ReinsRunsQueued, eval_time: 15m, exp_alerts: []}
      - alertname: ReinsRunsQueued
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 300 runs wait to start

  - name: an inbox that is emptied, then left
    interval: 1m
    input_series:
      - series: reins_approvals_pending
        values: 1x60 0 2x300
    alert_rule_test:
      - {alertname: ReinsApprovalsWaiting, eval_time: 250m, exp_alerts: []}
      - alertname: ReinsApprovalsWaiting
        eval_time: 310m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: The inbox of approvals has not been empty for 4 hours

  - name: an unknown outcome that nobody settles
    interval: 1m
    input_series:
      - series: reins_unknown_outcomes_pending
        values: 0x5 1x20
    alert_rule_test:
      - {alertname: ReinsUnknownOutcomes, eval_time: 15m, exp_alerts: []}
      - alertname: ReinsUnknownOutcomes
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A write may or may not have happened, and waits for a person to say which

  - name: one lost time or delivery alerts, and a skipped time or a retry does not
    interval: 1m
    input_series:
      - series: reins_schedule_times_total{outcome="skipped"}
        values: 0+1x20
      - series: reins_schedule_times_total{outcome="failed"}
        values: 0x9 1x10
      - series: reins_webhook_attempts_total{state="pending"}
        values: 0+1x20
      - series: reins_webhook_attempts_total{state="failed"}
        values: 0x9 1x10
    alert_rule_test:
      - {alertname: ReinsScheduleNotStarted, eval_time: 8m, exp_alerts: []}
      - {alertname: ReinsDeliveriesFailed, eval_time: 8m, exp_alerts: []}
      - alertname: ReinsScheduleNotStarted
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: failed}
            exp_annotations:
              summary: A schedule was due, and started no run (failed)
      - alertname: ReinsDeliveriesFailed
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An event could not be delivered to a webhook, and is no longer tried

  - name: the evaluator's own alert is passed on at once
    interval: 1m
    input_series:
      - series: reins_evaluation_alerts_firing
        values: 0x5 1x5
    alert_rule_test:
      - {alertname: ReinsQualityDropped, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsQualityDropped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An agent scores worse than its baseline

  - name: a model that throttles, and one that declines to answer
    interval: 1m
    input_series:
      - series: reins_model_calls_total{model="main", outcome="ok"}
        values: 0+5x20
      - series: reins_model_calls_total{model="main", outcome="throttled"}
        values: 0+5x20
      - series: reins_model_calls_total{model="careful", outcome="refused"}
        values: 0+5x20
    alert_rule_test:
      - {alertname: ReinsModelErrors, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsModelErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: main}
            exp_annotations:
              summary: 50% of the calls to the model main fail

  - name: a slow model and a quick one
    interval: 1m
    input_series:
      - series: reins_model_first_token_seconds_bucket{model="slow", le="30"}
        values: 0+5x20
      - series: reins_model_first_token_seconds_bucket{model="slow", le="60"}
        values: 0+10x20
      - series: reins_model_first_token_seconds_bucket{model="slow", le="+Inf"}
        values: 0+10x20
      - series: reins_model_first_token_seconds_bucket{model="quick", le="30"}
        values: 0+10x20
      - series: reins_model_first_token_seconds_bucket{model="quick", le="+Inf"}
        values: 0+10x20
    alert_rule_test:
      - {alertname: ReinsModelSlow, eval_time: 10m, exp_alerts: []}
      - alertname: ReinsModelSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: slow}
            exp_annotations:
              summary: The model slow takes over 30 s to begin one reply in twenty

  - name: a tool that times out, and one that fails now and then
    interval: 1m
    input_series:
      - series: reins_tool_calls_total{tool="crm", outcome="ok"}
        values: 0+5x20
      - series: reins_tool_calls_total{tool="crm", outcome="timeout"}
        values: 0+5x20
      - series: reins_tool_calls_total{tool="search", outcome="ok"}
        values: 0+9x20
      - series: reins_tool_calls_total{tool="search", outcome="error"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: ReinsToolErrors, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsToolErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, tool: crm}
            exp_annotations:
              summary: 50% of the calls to the tool crm fail

  - name: one burst of rejections, then steady ones
    interval: 1m
    input_series:
      - series: reins_executor_rejections_total
        values: 0 50x15 50+5x20
    alert_rule_test:
      - {alertname: ReinsExecutorsFull, eval_time: 15m, exp_alerts: []}
      - alertname: ReinsExecutorsFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Executors turn calls away for want of capacity

  - name: one failed recall, then steady failures
    interval: 1m
    input_series:
      - series: reins_memory_recall_failures_total
        values: 0 1x15 1+5x20
    alert_rule_test:
      - {alertname: ReinsRecallFailing, eval_time: 15m, exp_alerts: []}
      - alertname: ReinsRecallFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Runs go ahead without long-term memories

  - name: blocks count, and flags do not
    interval: 1m
    input_series:
      - series: reins_filter_hits_total{rule="injection", action="block"}
        values: 0+5x20
      - series: reins_filter_hits_total{rule="email", action="flag"}
        values: 0+50x20
    alert_rule_test:
      - {alertname: ReinsFilterBlocks, eval_time: 5m, exp_alerts: []}
      - alertname: ReinsFilterBlocks
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, rule: injection}
            exp_annotations:
              summary: The filter rule injection blocked over 50 texts in 15 minutes
