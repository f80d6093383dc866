"""SQLAlchemy: reflection of everything, Core queries, streaming and isolation levels.

like_dbgpt.py covers psycopg2 and PyMySQL, so this takes the other two drivers.
"""

from sqlalchemy import MetaData, func, inspect, select, text
from sqlalchemy.orm import Session

from engines import engine_for
from report import COUNT, NAME, OVER_THE_CAP, POSTGRES, WRITE, check, refused, same

engine = engine_for("postgresql+psycopg" if POSTGRES else "mysql+mysqldb")
inspector = inspect(engine)
metadata = MetaData()

listings = ["schema_names", "table_names", "view_names"]
details = ["columns", "pk_constraint", "foreign_keys", "indexes", "unique_constraints", "check_constraints", "table_comment", "table_options"]
if POSTGRES:
    listings += ["materialized_view_names", "sequence_names", "temp_table_names", "foreign_table_names", "enums", "domains"]
for listing in listings:
    same(listing, getattr(inspector, "get_" + listing))
for detail in details:
    same(detail, lambda: [getattr(inspector, "get_" + detail)(table) for table in ("customers", "orders")])
same("view definition", lambda: inspector.get_view_definition("big_orders"))
same("has table", lambda: [inspector.has_table(name) for name in ("orders", "big_orders")])
same("schemas", lambda: (inspector.default_schema_name, inspector.has_schema("Sales"), inspector.get_table_names("Sales" if POSTGRES else NAME)))


@check
def reflection() -> object:
    metadata.reflect(engine, views=True)
    return {table.name: [(column.name, repr(column.type)) for column in table.columns] for table in metadata.sorted_tables}


@check
def join_in_a_session() -> object:
    customers, orders = metadata.tables["customers"], metadata.tables["orders"]
    query = select(customers.c.country, func.sum(orders.c.total)).join(orders).where(orders.c.id.in_([1, 2, 3]))
    with Session(engine) as session, session.begin(), session.begin_nested():
        return session.execute(query.group_by(customers.c.country).order_by(customers.c.country)).all()


@check
def streaming() -> object:
    with engine.connect().execution_options(yield_per=70) as connection:
        return connection.execute(select(metadata.tables["readings"]).order_by("id").limit(200)).all()


for level in ("SERIALIZABLE", "READ COMMITTED", "AUTOCOMMIT"):
    with engine.connect().execution_options(isolation_level=level) as conn:
        same(level, lambda: (conn.get_isolation_level(), conn.scalar(text(COUNT))))

with engine.connect() as conn:
    refused("write: text", lambda: conn.execute(text(WRITE)), lambda: conn.scalar(text(COUNT)))
    refused("rows: text", lambda: conn.execute(text(OVER_THE_CAP)).all(), lambda: conn.scalar(text(COUNT)))
engine.dispose()
