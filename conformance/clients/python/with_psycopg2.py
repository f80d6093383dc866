"""psycopg2: parameters spliced into the text, named cursors, COPY and cancelling."""

import io

import psycopg2
import psycopg2.extras

from dbapi import common, count, rows
from report import OVER_THE_CAP, SLOW, check, error_of, libpq_login, refused, repeating, same

conn = psycopg2.connect(**libpq_login())
common(conn)
same("composite type", lambda: psycopg2.extras.register_composite("place", conn).attnames)
same("hstore lookup", lambda: psycopg2.extras.HstoreAdapter.get_oids(conn))
same("long list", lambda: rows(conn, "SELECT count(*) FROM readings WHERE id IN %s", (tuple(range(5000)),)))


def from_cursor(sql: str) -> object:
    with conn.cursor("pages") as cursor:
        cursor.itersize = 70
        cursor.execute(sql)
        return list(cursor)


def copy_out(table: str) -> str:
    out = io.StringIO()
    conn.cursor().copy_to(out, table)
    return out.getvalue()


same("named cursor", lambda: from_cursor("SELECT * FROM readings ORDER BY id LIMIT 200"))
same("copy", lambda: copy_out("samples"))
refused("rows: named cursor", lambda: from_cursor(OVER_THE_CAP), lambda: count(conn))
refused("rows: copy", lambda: copy_out("readings"), lambda: count(conn))
conn.rollback()


@check
def session_characteristics() -> object:
    conn.set_session(isolation_level="REPEATABLE READ", readonly=True, deferrable=False, autocommit=True)
    found = rows(conn, "SHOW transaction_isolation")
    conn.reset()
    return found, rows(conn, "SHOW transaction_isolation")


@check
def change_of_encoding() -> object:
    conn.set_client_encoding("WIN1252")
    return rows(conn, """SELECT name, %s FROM "Sales"."Régions" """, ("€",))


@check
def cancel() -> object:
    with repeating(conn.cancel):
        error = error_of(lambda: rows(conn, SLOW))
    conn.rollback()
    return type(error).__name__, count(conn)


conn.close()
