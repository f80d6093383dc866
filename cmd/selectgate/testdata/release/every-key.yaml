state_dir: state
listen: {postgres: "127.0.0.1:6543", mysql: "127.0.0.1:6306", metrics: "127.0.0.1:9090", trusted_proxies: [10.0.0.0/8]}
tls: {cert_file: selectgate-state/tls.crt, key_file: selectgate-state/tls.key, allow_plaintext: false}
audit:
  literals: redact
  retention: 90d
  otlp: {endpoint: "https://collector.example.com:4318", headers: {authorization: Bearer example}}
fleet: {url: "rediss://store.example.com:6379", ca_file: selectgate-state/tls.crt}
limits:
  statement_timeout: 20s
  idle_in_transaction_timeout: 2m
  max_transaction_time: 5m
  max_prepared: 100
  max_rows: 5_000
  max_bytes: 8MiB
  max_statement_bytes: 64KiB
  max_cost: 1e6
  max_connections: 10
  max_running: 4
  calls_per_minute: 600
  refusals_per_minute: 60
  rows_per_hour: 100000
  bytes_per_hour: 1GB
  time_per_hour: 10m
  log_bytes_per_hour: 100MB
  on_overflow: truncate
databases:
  shop: {dsn: "jdbc:postgresql://db.example.com/shop?user=reader&password=example&currentSchema=sales"}
  crm: {dsn_file: crm.dsn}
agents:
  wren:
    password: an-example-password
    principal: analytics
    databases: [shop, crm]
    tables: {allow: ["public.*"], deny: [public.secrets]}
    functions: {allow: [net_of_tax]}
    limits: {max_rows: 100}
