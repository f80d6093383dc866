"""Checks that every DB-API driver can run."""

import datetime
import decimal
from contextlib import closing
from typing import Any

from report import AWKWARD, COUNT, EVERY_BYTE, OVER_THE_CAP, POSTGRES, WRITE, error_of, refused, same

# DB-API is a convention, with no types that drivers share.
Connection = Any
Rows = list[tuple[object, ...]]


def rows(connection: Connection, sql: str, params: tuple[object, ...] | None = None, **options: object) -> Rows:
    cursor = connection.cursor(**options)
    cursor.execute(sql, params)
    found = cursor.fetchall() if cursor.description else []
    cursor.close()
    return [tuple(bytes(value) if isinstance(value, memoryview) else value for value in row) for row in found]


def count(connection: Connection) -> object:
    return rows(connection, COUNT)[0][0]


def common(connection: Connection, prefix: str = "") -> None:
    def described() -> object:
        with closing(connection.cursor()) as cursor:
            cursor.execute("SELECT * FROM samples")
            cursor.fetchall()
            return [tuple(column) for column in cursor.description], cursor.rowcount

    def server_error(sql: str) -> object:
        error = error_of(lambda: rows(connection, sql))
        connection.rollback()
        return type(error).__name__, str(error)

    def transactions() -> object:
        first = count(connection)
        connection.commit()
        rows(connection, "SAVEPOINT a")
        rows(connection, "ROLLBACK TO SAVEPOINT a")
        connection.rollback()
        return first, count(connection)

    values = (1, -(2**63), 0.1, decimal.Decimal("1.50"), AWKWARD, None, True, datetime.datetime(2024, 2, 29, 1, 2, 3, 4))
    checks = {
        "types": lambda: rows(connection, "SELECT * FROM samples ORDER BY id"),
        "description": described,
        "parameters": lambda: rows(connection, "SELECT " + ", ".join(["%s"] * len(values)), values),
        "binary value": lambda: rows(connection, "SELECT %s" if POSTGRES else "SELECT CAST(%s AS BINARY)", (EVERY_BYTE,)),
        "binary filter": lambda: rows(connection, "SELECT id FROM samples WHERE raw = %s AND body <> %s", (b"\0\xff'\\\n", "é")),
        "long value": lambda: rows(connection, "SELECT length(%s)", ("é" * 100_000,)),
        "no rows": lambda: rows(connection, "SELECT * FROM orders WHERE id < 0"),
        "as many rows as the cap": lambda: rows(connection, "SELECT * FROM readings ORDER BY id LIMIT 500"),
        "unknown column": lambda: server_error("SELECT nothing FROM orders"),
        "unknown table": lambda: server_error("SELECT * FROM nowhere"),
        "error while running": lambda: server_error("SELECT (SELECT id FROM orders) FROM customers"),
        "transactions": transactions,
    }
    for name, run in checks.items():
        same(prefix + name, run)
    refused(f"write: {prefix}plain", lambda: rows(connection, WRITE), lambda: count(connection))
    refused(f"rows: {prefix}plain", lambda: rows(connection, OVER_THE_CAP), lambda: count(connection))
    connection.rollback()
