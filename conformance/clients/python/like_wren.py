"""Behaves as Wren AI 0.13 does: one connection for its whole life, and no COMMIT or ROLLBACK."""

from dbapi import Connection, Rows, count, rows
from report import GATEWAY, NAME, POSTGRES, SLOW, WRITE, libpq_login, mysql_login, refused, same, wait


def connect() -> Connection:
    if POSTGRES:
        import psycopg

        return psycopg.connect(**libpq_login(), connect_timeout=120, options="-c statement_timeout=180s")
    import MySQLdb

    connection = MySQLdb.connect(**mysql_login("mysqlclient"), autocommit=True)
    rows(connection, "SET sql_mode=CONCAT(@@sql_mode, ',ANSI_QUOTES')")
    return connection


def query(sql: str, limit: int = 10_001) -> Rows:
    return rows(conn, f"SELECT * FROM ({sql}) AS _sub LIMIT {limit}" if POSTGRES else f"{sql}\nLIMIT {limit}")


def dry_run(sql: str) -> Rows:
    return query(sql, 0) if POSTGRES else rows(conn, "EXPLAIN " + sql)


def customers() -> object:
    return query(f'SELECT count(*) FROM "{schema}"."customers"')[0][0]


conn = connect()
schema = "public" if POSTGRES else NAME
# Wren turns each model into a CTE that has its table's name.
question = f"""WITH "orders" AS (SELECT "o"."customer_id", "o"."total" FROM "{schema}"."orders" AS "o")
SELECT "country", SUM("total") FROM "orders" JOIN "{schema}"."customers" ON "id" = "customer_id" GROUP BY 1 ORDER BY 1"""

same("dry run", lambda: dry_run(question))
# psycopg prepares a statement at its sixth use, and that must outlast all that follows.
same("question", lambda: [query(question) for _ in range(7)])
same("types", lambda: query('SELECT * FROM "samples" ORDER BY "id"'))
refused("write: bare", lambda: rows(conn, WRITE), customers)
refused("table: dry run", lambda: dry_run(f'SELECT * FROM "{schema}"."secrets"'), customers)
refused("rows: question", lambda: query('SELECT * FROM "readings"'), customers)

if GATEWAY:

    def after_restoring() -> object:
        wait("restore the limits")
        return customers()

    wait("shorten the timeout")
    refused("timeout: question", lambda: query(SLOW), after_restoring)
    wait("shorten the idle limit")
    count(conn)
    wait("migrate")
    assert query('SELECT count("note") FROM "customers"') == [(0,)]
    wait("undo the migration")

same("question after it all", lambda: query(question))
if POSTGRES:
    same("still in its transaction", lambda: conn.info.transaction_status)
    conn.cancel()
conn.close()
