# In a container, clients never come from loopback: it must listen on every address, and they must use TLS.
listen:
  postgres: 0.0.0.0:6543
  metrics: 0.0.0.0:9643

databases:
  shop:
    # The stock image has no certificate. Only the gateway shares its network.
    dsn: "postgres://reader:${READER_PASSWORD}@db/shop?sslmode=disable"

agents:
  agent:
    password: ${AGENT_PASSWORD}
    databases: [shop]
