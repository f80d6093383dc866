# All is well for ten minutes. Then gateway a meets one fault of each kind, b is halted whole, and c stops.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'selectgate_calls_total{instance="a", agent="wren", verdict="refused", rule="write", outcome="refused"}', values: 0x10 1x40}
      - {series: 'selectgate_calls_total{instance="a", agent="lark", verdict="refused", rule="parse", outcome="refused"}', values: 0+1x50}
      - {series: 'selectgate_agent_state{instance="a", agent="wren", state="paused"}', values: _x11 1 stale}
      - {series: 'selectgate_agent_state{instance="a", agent="lark", state="active"}', values: 1x10 stale}
      - {series: 'selectgate_agent_state{instance="a", agent="lark", state="halted"}', values: _x11 1x9 stale}
      - {series: 'selectgate_agent_state{instance="b", agent="lark", state="halted"}', values: _x11 1x9 stale}
      - {series: 'selectgate_halted{instance="a"}', values: 0x50}
      - {series: 'selectgate_halted{instance="b"}', values: 0x10 1x9 0x30}
      - {series: 'selectgate_calls_total{instance="a", agent="wren", verdict="allowed", rule="budget", outcome="overflow"}', values: 0x10 1x40}
      - {series: 'selectgate_ready{instance="a"}', values: 1x50}
      - {series: 'selectgate_audit_failures_total{instance="a"}', values: 0x10 1x40}
      - {series: 'selectgate_ready{instance="b"}', values: 1x10 0x9 1x30}
      - {series: 'selectgate_audit_otlp_lag_seconds{instance="a"}', values: 299x10 301x9 0x30}
      - {series: 'selectgate_audit_otlp_stopped{instance="b"}', values: 0x10 1x9 0x30}
      - {series: 'selectgate_audit_otlp_shortened_records{instance="a"}', values: 2x10 3x40}
      - {series: 'selectgate_audit_otlp_rejected_records{instance="b"}', values: 0x10 5x40}
      - {series: 'selectgate_database_up{instance="a", database="shop"}', values: 1x10 0x9 1x30}
      - {series: 'selectgate_database_up{instance="a", database="crm"}', values: 1x12 0 1x37}
      - {series: 'up{instance="c", job="selectgate"}', values: 1x10 0x9 1x30}
      - {series: 'selectgate_certificate_expiry_timestamp_seconds{instance="a"}', values: 1210260x20 9000000x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - expr: count by (alertname, instance, agent, database) (ALERTS{alertstate="firing"})
        eval_time: 13m
        exp_samples:
          - {value: 1, labels: '{alertname="SelectgateWriteAttempt", instance="a", agent="wren"}'}
          - {value: 1, labels: '{alertname="SelectgateAgentPaused", instance="a", agent="wren"}'}
          - {value: 1, labels: '{alertname="SelectgateAgentHalted", instance="a", agent="lark"}'}
          - {value: 1, labels: '{alertname="SelectgateHalted", instance="b"}'}
          - {value: 1, labels: '{alertname="SelectgateBudgetSpent", instance="a", agent="wren"}'}
          - {value: 1, labels: '{alertname="SelectgateAuditLogFailing", instance="a"}'}
          - {value: 1, labels: '{alertname="SelectgateAuditLogFailing", instance="b"}'}
          - {value: 1, labels: '{alertname="SelectgateShippingLags", instance="a"}'}
          - {value: 1, labels: '{alertname="SelectgateShippingLags", instance="b"}'}
          - {value: 1, labels: '{alertname="SelectgateShippingIncomplete", instance="a"}'}
          - {value: 1, labels: '{alertname="SelectgateShippingIncomplete", instance="b"}'}
          - {value: 1, labels: '{alertname="SelectgateDatabaseDown", instance="a", database="shop"}'}
          - {value: 1, labels: '{alertname="SelectgateDown", instance="c"}'}
          - {value: 1, labels: '{alertname="SelectgateCertificateExpires", instance="a"}'}
      - {expr: ALERTS, eval_time: 40m, exp_samples: []}
    alert_rule_test:
      - alertname: SelectgateWriteAttempt
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, agent: wren, severity: warning}
            exp_annotations: {summary: "Agent wren tried to write, and was refused. See: selectgate audit export --since 1h --rule write"}
