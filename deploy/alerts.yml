# Prometheus alert rules for selectgate. Add this file to rule_files, and scrape listen.metrics in a
# job named selectgate. `promtool test rules alerts_test.yml` checks them.
groups:
  - name: selectgate
    rules:
      - alert: SelectgateWriteAttempt
        expr: sum by (instance, agent) (increase(selectgate_calls_total{rule="write"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} tried to write, and was refused. See: selectgate audit export --since 1h --rule write"

      - alert: SelectgateAgentPaused
        # A pause can end between two looks at the alerts, so this holds for a while.
        expr: max by (instance, agent) (max_over_time(selectgate_agent_state{state="paused"}[5m])) == 1
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} was paused for too many refusals. See: selectgate audit tail --verdict refused"

      - alert: SelectgateAgentHalted
        expr: max by (instance, agent) (selectgate_agent_state{state="halted"}) == 1 unless on (instance) selectgate_halted == 1
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }} is halted. See: selectgate status"

      - alert: SelectgateHalted
        expr: selectgate_halted == 1
        labels: {severity: critical}
        annotations:
          summary: "Every agent is halted. See: selectgate status"

      - alert: SelectgateBudgetSpent
        # A row or a record is taken whole, so a budget can be spent while its gauge is below its limit.
        expr: sum by (instance, agent) (increase(selectgate_calls_total{rule="budget"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Agent {{ $labels.agent }}, or one of its tokens, has spent a budget. See: selectgate status"

      - alert: SelectgateAuditLogFailing
        # The counter also shows an outage that ended between two scrapes, as the loss of a file does.
        expr: selectgate_ready == 0 or increase(selectgate_audit_failures_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The audit log has failed, or the gateway is not ready. See: selectgate status, selectgate audit verify"

      - alert: SelectgateShippingLags
        expr: selectgate_audit_otlp_lag_seconds > 300 or selectgate_audit_otlp_stopped == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The audit log is not reaching its receiver. See: selectgate doctor"

      - alert: SelectgateShippingIncomplete
        expr: delta(selectgate_audit_otlp_shortened_records[15m]) > 0 or delta(selectgate_audit_otlp_rejected_records[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The receiver would not take some records whole. See: selectgate doctor"

      - alert: SelectgateDatabaseDown
        expr: selectgate_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway cannot read database {{ $labels.database }}. See: selectgate status"

      - alert: SelectgateDown
        # Without this, a gateway that has stopped would silence all the others.
        expr: up{job="selectgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway does not answer Prometheus."

      - alert: SelectgateCertificateExpires
        expr: selectgate_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate that clients see expires within two weeks."
