"""SQLAlchemy engines for the login in the environment."""

from sqlalchemy import Engine, create_engine

from report import HOST, NAME, PORT, POSTGRES, libpq_login, mysql_login


def engine_for(driver: str) -> Engine:
    login = libpq_login() if POSTGRES else mysql_login("pymysql" if driver == "mysql+pymysql" else "mysqlclient")
    return create_engine(f"{driver}://{HOST}:{PORT}/{NAME}", connect_args=login, pool_pre_ping=True)
