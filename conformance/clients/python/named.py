"""A login with no free SQL. The first argument names the driver, or is the path of psqlODBC. The rest must be refused."""

import sys
from collections.abc import Callable, Iterator

import report
from dbapi import Connection, rows
from report import AWKWARD, POSTGRES, emit, error_of, libpq_login, mysql_login, same

CALL = "CALL name_of(%s, %s)"
VALUES = (3, AWKWARD)

# One way to call the query, and one to send a statement.
Client = tuple[Callable[[], object], Callable[[str], object]]


def dbapi(conn: Connection, **options: object) -> Client:
    return lambda: rows(conn, CALL, VALUES, **options)[0][0], lambda sql: rows(conn, sql)


def clients(driver: str) -> Iterator[Client]:
    match driver:
        case "psycopg" | "psycopg2":
            yield dbapi(__import__(driver).connect(**libpq_login()))
        case "pymysql" | "mysqlclient":
            yield dbapi(__import__("MySQLdb" if driver == "mysqlclient" else driver).connect(**mysql_login(driver)))
        case "connector":
            import mysql.connector

            for pure in (True, False):
                conn = mysql.connector.connect(**mysql_login(driver), use_pure=pure)
                yield dbapi(conn)
                yield dbapi(conn, prepared=True)
        case "asyncpg":
            import asyncio
            import ssl

            import asyncpg

            run = asyncio.new_event_loop().run_until_complete
            tls = ssl.create_default_context(cafile=report.CA)
            conn = run(asyncpg.connect(host=report.HOST, port=report.PORT, user=report.USER, password=report.PASSWORD, database=report.NAME, ssl=tls))
            yield lambda: run(conn.fetchval("CALL name_of($1, $2)", *VALUES)), lambda sql: run(conn.execute(sql))
        case "django":
            import django
            from django.conf import settings
            from django.db import connection

            options = libpq_login()
            database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options, "TIME_ZONE": "Asia/Tokyo"}
            settings.configure(DATABASES={"default": database})
            django.setup()
            yield dbapi(connection)
        case "sqlalchemy":
            from engines import engine_for

            for name in ("postgresql+psycopg", "postgresql+psycopg2") if POSTGRES else ("mysql+mysqldb", "mysql+pymysql"):
                conn = engine_for(name).connect().execution_options(no_parameters=True)
                yield lambda: conn.exec_driver_sql(CALL, VALUES).scalar(), conn.exec_driver_sql
        case _:
            import pyodbc

            for options in ("", "UseDeclareFetch=1"):
                conn = pyodbc.connect(report.odbc_login(driver) + ";" + options)
                yield lambda: conn.execute("CALL name_of(?, ?)", *VALUES).fetchval(), conn.execute


statements = sys.argv[2:]
for call, send in clients(sys.argv[1]):
    same("first call", call)
    while statements:
        sql = statements.pop()
        emit("refused", repr(sql), error_of(lambda: send(sql)))
    for _ in range(6):  # psycopg prepares a statement at its sixth use
        same("later call", call)
