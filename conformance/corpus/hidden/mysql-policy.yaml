tables: {trust: [sales_by_country, staff_domains]}
catalog: open
columns:
  deny: [customers.country, "*.*.password_hash", staff.salary, events.region, "`Größe`.geheim"]
  mask:
    DATABASE.customers.email: email
    customers.phone: last4
    customers.born: nullify
    customers.nick: {sql: "CONCAT(LEFT(nick, 1), '…')"}
    staff.name: redact
    staff.email: email
    staff.pin: last4
    staff.grade: redact
    staff.badge: {sql: "pseudonym(badge)"}
    staff.bonus: {sql: "ROUND(bonus, -2)"}
    "`Größe`.maß": redact
rows:
  customers: tenant = token('tenant')
  orders:
    - tenant = token('tenant') -- a comment
    - customer_id IN (SELECT id FROM members) || NOT total <> 0
  posts: tenant = token('tenant')
  reports: placed >= "2024-01-02"
  visits: deleted IS NULL AND UNIX_TIMESTAMP(seen) >= 1704153600
  accounts: login = token('login')
  files: path LIKE CONCAT(token('login'), '/%')
  "`Größe`": wort = '東京'
