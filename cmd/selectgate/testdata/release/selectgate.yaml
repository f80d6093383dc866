# selectgate's configuration. It holds a database password, so keep its mode at 0600.
# Every key is explained in docs/configuration.md.

# The audit log, the keys and the control socket. A relative path starts at this file's folder.
state_dir: selectgate-state

listen:
  # Clients on other machines must use TLS.
  postgres: "127.0.0.1:16543"

# Unless you name a certificate, a self-signed one is made and kept in state_dir.
# tls: {cert_file: server.crt, key_file: server.key}

# audit: {literals: redact, retention: 90d}

databases:
  "shop":
    # Agents never see this login. To keep its password out of this file, put a variable
    # in its place, as in ${DB_PASSWORD}, or use dsn_file.
    dsn: ${SHOP_DSN}

agents:
  crow:
    password_hash: "sg1_idoFzv8TEMbrv8eqqLVxG9HzZe-aDzewokpR6cQ1IFFkRVVitvkU1n1FNrFFP_KRXflK-6w3lilsQiYJnCOu32GGVCoXqfm4zbWJSACQT9Ivqwf0kWR14ft0wQ4Kp_QXOr252ytqNZ26F-csjlBZ0D85xvdDTrMQsunEwh3WRLGj_sDE.5f2ac50f"
    databases: ["shop"]
  lark:
    password_hash: "sg1_MwILdDVH7vh1gAywxsz3BAGSLjLrYqykaNnWIjkAMt8rKYHgLMQgurP-mZkTOlQKCO6Op4ZPfEuuT492DbvOpojO3H4xGkmgLxPvRkoC8QmE2MmKocWsNzjDhwT3PbAtSyoTYEPpbc5jG0uV46OlJ7e9cV5Xc1vzbtnuyl6KPg-zZnrb.e2cae4ad"
    databases: ["shop"]
  wren:
    password_hash: "sg1_tB0vfbWJWe4xLvRMJ3WwkSCQdzQYYsoK5c82AvQ-2NATQPx7TxtKLHAvVaT4-gP46ay4lKdBUZbGlc6MmP6eWfWUXF8YOzOGdypSB9RplJdCpFvheNEIBTg-7Jz42zvA_mXqTNFBx2jnarrTqJsPBgd7IT89BSIU_51fZfur-3D37iyP.dae97084"
    principal: "analytics"
    databases: ["shop"]
    tables:
      deny: ["secrets"]
  agent:
    password_hash: "sg1_n3wWplaR197CF_a48qsIDST5LCtmnnGePKZ2C8jvz3dWU_VEKiWm2yeTZYCmra7WRGLA1yHAkr8XrGgHJOi4YJfsByEhMlWr_c6yPBeqFFC85z_cZlF0moRFwbnRf5GzKXZGHja3ql6uQgTCPhkAaKqDcEvmqISkTqIipg0X6YbmazL1.e2f18562"
    databases: ["shop"]
    # principal: analytics-team
    # tables: {deny: [secrets]}
    # functions: {allow: [net_of_tax]}
    # limits: {max_rows: 5000, statement_timeout: 10s}
