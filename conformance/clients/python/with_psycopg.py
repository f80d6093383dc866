"""psycopg 3: binary results, prepared statements, pipelines, named cursors, COPY and cancelling."""

import psycopg
from psycopg.types.composite import CompositeInfo
from psycopg.types.enum import EnumInfo

from dbapi import common, count, rows
from report import COUNT, OVER_THE_CAP, SLOW, WRITE, check, error_of, libpq_login, refused, repeating, same

conn = psycopg.connect(**libpq_login(), application_name="report")
common(conn)
same("binary results", lambda: rows(conn, "SELECT * FROM samples ORDER BY id", binary=True))
same("statuses", lambda: [conn.info.parameter_status(name) for name in ("server_version", "TimeZone", "DateStyle", "application_name")])
same("type lookups", lambda: (EnumInfo.fetch(conn, "mood").labels, CompositeInfo.fetch(conn, "place").field_names))
same("stream", lambda: list(conn.cursor().stream("SELECT * FROM orders ORDER BY id")))


@check
def prepared_statements_are_evicted() -> object:
    conn.prepared_max = 2
    found = [conn.execute(f"SELECT {n % 4} + %s", (n,), prepare=True).fetchone() for n in range(12)]
    conn.rollback()  # which deallocates them all
    return found


@check
def nested_transactions() -> object:
    with conn.transaction():
        with conn.transaction():
            conn.execute("SET TimeZone = 'Asia/Tokyo'")
        with conn.transaction(force_rollback=True):
            conn.execute("SET TimeZone = 'America/Lima'")
    found = rows(conn, "SELECT at::text FROM samples WHERE id = 1"), conn.info.parameter_status("TimeZone")
    conn.commit()
    return found


@check
def failed_transaction() -> object:
    error_of(lambda: conn.execute("SELECT 1 / 0"))
    found = conn.info.transaction_status, str(error_of(lambda: count(conn)))
    conn.rollback()
    return found


@check
def serializable_and_read_write() -> object:
    conn.isolation_level, conn.read_only = psycopg.IsolationLevel.SERIALIZABLE, False
    found = rows(conn, "SHOW transaction_isolation")
    conn.commit()
    conn.isolation_level, conn.read_only = None, None
    return found


@check
def pipeline() -> object:
    with conn.pipeline():
        cursors = [conn.execute("SELECT * FROM orders WHERE id = %s", (n,)) for n in range(20)]
        early = cursors[0].fetchall()  # Flush without Sync
    return early, [cursor.fetchall() for cursor in cursors]


def in_pipeline(sql: str) -> None:
    with conn.pipeline():
        for each in (COUNT, sql, COUNT):
            # psycopg would count a statement as prepared although the failed pipeline skipped it.
            conn.execute(each, prepare=False)


@check
def error_in_a_pipeline() -> object:
    error = error_of(lambda: in_pipeline("SELECT 1 / 0"))
    conn.rollback()
    return str(error), count(conn)


@check
def executemany() -> object:
    cursor = conn.cursor()
    cursor.executemany("SELECT name FROM customers WHERE id = %s", [(1,), (2,), (3,)], returning=True)
    return [result.fetchall() for result in cursor.results()]


@check
def named_cursor() -> object:
    with conn.cursor("pages", scrollable=True) as cursor:
        cursor.execute("SELECT * FROM readings WHERE id > %s ORDER BY id", (5,))
        first = cursor.fetchmany(7)
        cursor.scroll(-3)
        return first, cursor.fetchone(), cursor.description[1].name


def drain_cursor() -> object:
    with conn.cursor("everything") as cursor:
        return list(cursor.execute(OVER_THE_CAP))


def copy_out(source: str, options: str = "") -> bytes:
    with conn.cursor().copy(f"COPY {source} TO STDOUT {options}") as copy:
        return b"".join(bytes(block) for block in copy)


for options in ("", "(FORMAT csv, HEADER)", "(FORMAT binary)"):
    same(f"copy {options}", lambda: copy_out("samples", options))
same("copy of a query", lambda: copy_out("(SELECT name FROM customers ORDER BY id)"))

refused("write: in a pipeline", lambda: in_pipeline(WRITE), lambda: count(conn))
refused("rows: in a pipeline", lambda: in_pipeline(OVER_THE_CAP), lambda: count(conn))
refused("rows: named cursor", drain_cursor, lambda: count(conn))
refused("rows: copy", lambda: copy_out("readings"), lambda: count(conn))
refused("rows: stream", lambda: list(conn.cursor().stream(OVER_THE_CAP)), lambda: count(conn))
conn.rollback()
conn.autocommit = True


@check
def several_statements() -> object:
    return [result.fetchall() for result in conn.execute("SELECT 1; SELECT 2, 3").results()]


@check
def cancel() -> object:
    with repeating(conn.cancel_safe):
        error = error_of(lambda: conn.execute(SLOW))
    return type(error).__name__, count(conn)


@check
def latin1() -> object:
    with psycopg.connect(**libpq_login(), client_encoding="LATIN1") as other:
        return rows(other, """SELECT name, 'é' FROM "Sales"."Régions" WHERE name <> %s""", ("ü",))


conn.close()
