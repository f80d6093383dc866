"""Behaves as DB-GPT 0.8 does: reflects every table, samples rows, and sets a timeout around a query."""

import re

from sqlalchemy import MetaData, inspect, select, text
from sqlalchemy.orm import Session
from sqlalchemy.schema import CreateTable

from engines import engine_for
from report import COUNT, NAME, OVER_THE_CAP, POSTGRES, SLOW, WRITE, check, error_of, refused, same

engine = engine_for("postgresql+psycopg2" if POSTGRES else "mysql+pymysql")
metadata = MetaData()
# DB-GPT cannot open a data source unless this succeeds. On PostgreSQL it includes the denied table.
metadata.reflect(engine)


def query(sql: str, timeout_ms: int | None = None) -> list[tuple[object, ...]]:
    setting = "SET statement_timeout" if POSTGRES else "SET SESSION MAX_EXECUTION_TIME"
    with Session(engine) as session:
        if timeout_ms:
            session.execute(text(f"{setting} = {timeout_ms}"))
        found = [tuple(row) for row in session.execute(text(sql))]
        if timeout_ms:
            session.execute(text(f"{setting} = 0"))
        session.commit()
        return found


def sample(table: str) -> object:
    with engine.connect() as connection:
        return [[bytes(v) if isinstance(v, memoryview) else v for v in row] for row in connection.execute(select(metadata.tables[table]).limit(3))]


def count() -> object:
    return query(COUNT)[0][0]


same("tables", lambda: [str(CreateTable(table).compile(engine)) for table in metadata.sorted_tables if table.name != "samples"])
same("indexes and comments", lambda: [(inspect(engine).get_indexes(t), inspect(engine).get_table_comment(t)) for t in sorted(metadata.tables)])
same("sample rows", lambda: [sample(table) for table in ("customers", "orders", "readings")])

if POSTGRES:
    catalog = [
        "SELECT tablename FROM pg_catalog.pg_tables WHERE schemaname = 'public' ORDER BY 1",
        "SELECT viewname FROM pg_catalog.pg_views WHERE schemaname = 'public' ORDER BY 1",
        "SELECT rolname FROM pg_roles WHERE rolname NOT LIKE 'pg_%' ORDER BY 1;",
        "SELECT DISTINCT privilege_type FROM information_schema.role_table_grants WHERE grantee = CURRENT_USER;",
        "SELECT datcollate, pg_encoding_to_char(encoding) FROM pg_database WHERE datname = current_database();",
        "SELECT column_name, col_description((quote_ident('public') || '.' || quote_ident(table_name))::regclass::oid, ordinal_position)"
        " FROM information_schema.columns WHERE table_name IN ('customers', 'secrets') ORDER BY table_name, ordinal_position",
        "SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'orders' ORDER BY 1",
    ]
else:
    catalog = [
        " show databases;",
        "SELECT DATABASE(), @@character_set_database, @@collation_database",
        f'select concat(table_name, "(", group_concat(column_name order by 1), ")") from information_schema.COLUMNS'
        f' where table_schema = "{NAME}" group by table_name order by 1;',
        f"SELECT table_name, table_comment FROM information_schema.tables WHERE table_schema = '{NAME}' ORDER BY 1",
        "SHOW CREATE TABLE  orders",
        "SHOW COLUMNS FROM customers",
    ]
    # The gateway cuts MariaDB's password hash out.
    same("grants", lambda: [re.sub(" IDENTIFIED BY PASSWORD '.*?'", "", str(row[0])) for row in query("SHOW GRANTS")])
    refused("table: list of users", lambda: query("SELECT user, host FROM mysql.user"), count)
    # This is why the login must not be able to list a denied table.
    refused("table: reflection", lambda: inspect(engine).get_columns("secrets"), count)
for sql in catalog:
    same(sql, lambda: query(sql))

if POSTGRES or not engine.dialect.is_mariadb:  # which lacks the setting that DB-GPT uses
    same("timeout above the limit", lambda: query(COUNT, 600_000))

    @check
    def timeout_is_recognised() -> object:
        error = error_of(lambda: query(SLOW, 300)).orig
        engine.dispose()
        return error.pgcode if POSTGRES else error.args[0]


refused("write: run", lambda: query(WRITE), count)
refused("rows: run", lambda: query(OVER_THE_CAP), count)
refused("table: sample rows", lambda: query("SELECT * FROM secrets LIMIT 3"), count)
engine.dispose()
