"""PyMySQL, mysqlclient or mysql-connector-python, as the argument says."""

import io
import sys
from collections.abc import Callable
from contextlib import closing

from dbapi import Connection, common, count, rows
from report import AWKWARD, EVERY_BYTE, NAME, OVER_THE_CAP, SLOW, WRITE, error_of, mysql_login, refused, repeating, same

MULTI_STATEMENTS = 1 << 16


def session(connect: Callable[..., Connection], connection_id: Callable[[Connection], int], prefix: str = "") -> Connection:
    conn = connect()
    common(conn, prefix)

    def cancel(target: object) -> object:
        with closing(connect()) as other, repeating(lambda: rows(other, f"KILL QUERY {target}")):
            error = error_of(lambda: rows(conn, SLOW))
        return error.args[0], count(conn)

    def latin1() -> object:
        with closing(connect(charset="latin1")) as other:
            return rows(other, "SELECT %s, LEFT(body, 3) FROM samples ORDER BY id", ("é",))

    def several() -> object:
        with closing(conn.cursor()) as cursor:
            cursor.execute("SELECT 1; SET @a = 2; SELECT @a, 3")
            found = [cursor.fetchall()]
            while cursor.nextset():
                found.append(cursor.fetchall() if cursor.description else None)
            return found

    same(prefix + "warnings", lambda: (rows(conn, "SELECT CAST('x' AS SIGNED)"), rows(conn, "SHOW WARNINGS")))
    same(prefix + "found rows", lambda: (rows(conn, "SELECT SQL_CALC_FOUND_ROWS id FROM orders LIMIT 1"), rows(conn, "SELECT FOUND_ROWS()")))
    same(prefix + "several statements", several)
    same(prefix + "latin1", latin1)
    same(prefix + "cancel by the greeting's id", lambda: cancel(connection_id(conn)))
    same(prefix + "cancel by CONNECTION_ID()", lambda: cancel(rows(conn, "SELECT CONNECTION_ID()")[0][0]))
    return conn


def classic(connect: Callable[..., Connection], unbuffered: type) -> None:
    """Checks the interface that PyMySQL and mysqlclient share."""
    conn = session(connect, lambda c: c.thread_id())

    def streamed(sql: str) -> object:
        with closing(conn.cursor(unbuffered)) as cursor:
            cursor.execute(sql)
            return list(cursor)

    def without_backslash_escapes() -> object:
        rows(conn, "SET sql_mode = 'NO_BACKSLASH_ESCAPES'")
        found = rows(conn, "SELECT %s", (AWKWARD + "\0",))
        rows(conn, "SET sql_mode = DEFAULT")
        return found

    same("commands", lambda: (conn.ping(False), conn.select_db(NAME), conn.get_server_info()))
    same("autocommit", lambda: [(conn.autocommit(on), conn.get_autocommit(), count(conn)) for on in (True, False)])
    same("unbuffered", lambda: streamed("SELECT * FROM readings ORDER BY id LIMIT 200"))
    same("no backslash escapes", without_backslash_escapes)
    refused("rows: unbuffered", lambda: streamed(OVER_THE_CAP), lambda: count(conn))
    conn.close()


def with_pymysql() -> None:
    import pymysql

    def connect(**options: object) -> Connection:
        return pymysql.connect(**mysql_login("pymysql") | options, client_flag=MULTI_STATEMENTS)

    classic(connect, pymysql.cursors.SSCursor)


def with_mysqlclient() -> None:
    import MySQLdb
    import MySQLdb.cursors

    classic(lambda **options: MySQLdb.connect(**mysql_login("mysqlclient") | options), MySQLdb.cursors.SSCursor)


def with_connector(pure: bool, prefix: str) -> str:
    """Returns the server's version."""
    import mysql.connector
    import mysql.connector.pooling

    login = mysql_login("connector") | {"use_pure": pure}
    conn = session(lambda **options: mysql.connector.connect(**login | options), lambda c: c.connection_id, prefix)

    def prepared(sql: str, *params: object) -> object:
        return rows(conn, sql, params, prepared=True)

    def pool() -> object:
        connections = mysql.connector.pooling.MySQLConnectionPool(pool_size=1, **login)
        found = []
        for _ in range(2):
            with connections.get_connection() as one:
                found.append(rows(one, "SELECT @left_behind"))
                rows(one, "SET @left_behind = 1")
        return found

    def transaction() -> object:
        conn.rollback()
        conn.start_transaction(consistent_snapshot=True, isolation_level="REPEATABLE READ")
        return conn.in_transaction, count(conn), conn.commit(), conn.in_transaction

    def properties() -> object:
        conn.time_zone, conn.sql_mode, conn.database = "+02:00", "ANSI", NAME
        return conn.time_zone, conn.sql_mode, conn.database, conn.is_connected()

    same(prefix + "prepared types", lambda: prepared("SELECT flag, big, exact, ratio, body, raw, day, at, span FROM samples WHERE id > %s ORDER BY id", 0))
    same(prefix + "prepared parameters", lambda: prepared("SELECT %s, %s, HEX(%s), %s", 2**40, AWKWARD, EVERY_BYTE, None))
    if pure:
        same("long data", lambda: prepared("SELECT LENGTH(%s)", io.BytesIO(EVERY_BYTE * 1000)))
    same(prefix + "pool", pool)
    same(prefix + "transaction", transaction)
    same(prefix + "properties", properties)
    refused(f"write: {prefix}prepared", lambda: prepared(WRITE + " WHERE id = %s", 1), lambda: count(conn))
    if not pure:  # which takes any error among prepared rows for one more row, and waits for the rest
        refused(f"rows: {prefix}prepared", lambda: prepared(OVER_THE_CAP), lambda: count(conn))
    version = conn.server_info
    conn.close()
    return version


match sys.argv[1]:
    case "pymysql":
        with_pymysql()
    case "mysqlclient":
        with_mysqlclient()
    case "connector":
        # The C extension cannot log in to MariaDB directly, so there is nothing to compare with.
        if "MariaDB" not in with_connector(True, "pure "):
            with_connector(False, "C ")
