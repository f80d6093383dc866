tables: {trust: [public.sales_by_country]}
catalog: open
columns:
  deny: [public.customers.country, "*.*.password_hash", public.staff.salary, public.events.region, public.pets.owner, 'public."Größe".geheim']
  mask:
    public.customers.email: email
    public.customers.phone: last4
    public.customers.born: nullify
    public.customers.nick: {sql: "left(nick, 1) || '…'"}
    public.staff.name: redact
    public.staff.email: email
    public.staff.pin: last4
    public.staff.grade: redact
    public.staff.badge: {sql: "pseudonym(badge)"}
    public.logs.message: redact
    public.dogs.name: redact
    'public."Größe".maß': redact
rows:
  public.customers: tenant = token('tenant')
  public.orders:
    - tenant = token('tenant') -- a comment
    - customer_id IN (SELECT id FROM members) OR NOT total <> 0
  public.logs: tenant = token('tenant')
  public.reports: placed >= '2024-01-02'
  public.visits: deleted IS NULL AND (seen AT TIME ZONE 'UTC')::date >= '2024-01-02' AND seen < now()
  public.accounts: login = token('login')
  public.files: path LIKE token('login') || '/%'
  'public."Größe"': wort <> 'straße'
