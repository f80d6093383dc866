"""A schema loader: SQLAlchemy reflects every table and view, and then reads a row of each."""

from sqlalchemy import MetaData, select

from engines import engine_for
from report import POSTGRES, check

engine = engine_for("postgresql+psycopg" if POSTGRES else "mysql+mysqldb")


@check
def schema() -> object:
    metadata = MetaData()
    metadata.reflect(engine, views=True)
    with engine.connect() as connection:
        return [
            (
                table.name,
                list(connection.execute(select(table).limit(1)).keys()),
                [index.name for index in table.indexes],
                [key.target_fullname for key in table.foreign_keys],
            )
            for table in metadata.sorted_tables
        ]


engine.dispose()
