"""psqlODBC, as Power BI and Excel use it: UseDeclareFetch reads each result through a cursor WITH HOLD."""

import sys

import pyodbc

from report import AWKWARD, COUNT, OVER_THE_CAP, WRITE, error_of, odbc_login, refused, same

login = odbc_login(sys.argv[1]) + ";UseDeclareFetch=1;Fetch=70"


def checks(conn: pyodbc.Connection, mode: str) -> None:
    def rows(sql: str, *params: object) -> list[tuple[object, ...]]:
        return [tuple(row) for row in conn.execute(sql, *params).fetchall()]

    def count() -> object:
        return rows(COUNT)[0][0]

    def nested() -> object:
        outer = conn.execute("SELECT id FROM readings ORDER BY id LIMIT 300")
        first = outer.fetchmany(120)
        conn.commit()
        return len(first), count(), len(outer.fetchall())

    same(f"{mode}: types", lambda: rows("SELECT id, flag, big, exact, ratio, body, raw, day, key FROM samples ORDER BY id"))
    same(f"{mode}: several fetches", lambda: rows("SELECT * FROM readings WHERE id > ? ORDER BY id LIMIT 300", 5))
    same(f"{mode}: text", lambda: rows("SELECT CAST(? AS text)", AWKWARD))
    same(f"{mode}: a result that outlives a commit", nested)
    same(f"{mode}: tables", lambda: [row.table_name for row in conn.cursor().tables(schema="public", tableType="VIEW")])
    same(f"{mode}: columns", lambda: [(row.column_name, row.type_name) for row in conn.cursor().columns("orders", schema="public")])
    same(f"{mode}: unknown column", lambda: (error_of(lambda: rows("SELECT nothing FROM orders")).args[0], count()))
    same(f"{mode}: error in a later fetch", lambda: (error_of(lambda: rows("SELECT 1 / (id - 150) FROM readings")).args[0], conn.rollback(), count()))
    refused(f"write: {mode}", lambda: rows(WRITE), count)
    refused(f"rows: {mode}", lambda: rows(OVER_THE_CAP), count)
    conn.close()


checks(pyodbc.connect(login, autocommit=True), "autocommit")
checks(pyodbc.connect(login), "transaction")
