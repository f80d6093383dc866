# An example of /etc/selectgate/selectgate.yaml. Copy it there with mode 0600 and the owner selectgate,
# or have `selectgate init` write a first one. Every key is explained in configuration.md.

state_dir: /var/lib/selectgate

listen:
  postgres: 127.0.0.1:6543
  metrics: 127.0.0.1:9643

# Unless you name a certificate, a self-signed one is made and kept in state_dir.
# tls: {cert_file: /etc/selectgate/server.crt, key_file: /etc/selectgate/server.key}

limits:
  statement_timeout: 30s
  max_rows: 20000

# The systemd unit takes these variables from /etc/selectgate/environment.
databases:
  shop:
    # Use a login that can only SELECT. Agents never see it.
    dsn: "postgres://reader:${SHOP_PASSWORD}@db.internal/shop?sslmode=verify-full"

agents:
  wren:
    password: ${WREN_PASSWORD}
    principal: analytics-team
    databases: [shop]
    tables: {allow: ["public.*"], deny: [public.secrets]}
    limits: {max_rows: 5000}
