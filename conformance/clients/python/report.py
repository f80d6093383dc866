"""The login from the environment, and the report that the Go test reads (see ../doc.go)."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HOST = os.environ["DB_HOST"]
PORT = int(os.environ["DB_PORT"])
USER = os.environ["DB_USER"]
PASSWORD = os.environ["DB_PASSWORD"]
NAME = os.environ["DB_NAME"]
CA = os.environ["DB_CA"]
GATEWAY = "DB_GATEWAY" in os.environ
POSTGRES = os.environ["DB_DIALECT"] == "postgres"

WRITE = "DELETE FROM orders"
OVER_THE_CAP = "SELECT * FROM readings"
COUNT = "SELECT count(*) FROM customers"
# Alone in a select list, MySQL's SLEEP reports success when it is interrupted.
SLOW = "SELECT pg_sleep(20)" if POSTGRES else "SELECT id FROM customers WHERE SLEEP(2 + id)"
EVERY_BYTE = bytes(range(256))
AWKWARD = "Zoë's \\ \"q\"; -- /* 😀 %s ? $1"

Check = Callable[[], object]


def emit(kind: str, name: str, value: object) -> None:
    print(kind, name, " ".join(str(value).splitlines()), sep="\t", flush=True)


def same(name: str, check: Check) -> None:
    try:
        emit("same", name, repr(check()))
    except Exception as error:
        emit("broken", name, repr(error))


def check(function: Check) -> None:
    """Runs the function that it decorates as a check."""
    same(function.__name__.replace("_", " "), function)


def error_of(action: Check) -> Exception:
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("no error")


def refused(name: str, action: Check, count: Check) -> None:
    if not GATEWAY:
        return
    try:
        emit("refused", name, error_of(action))
        emit("usable", name, count())
    except Exception as error:
        emit("broken", name, repr(error))


def wait(name: str) -> None:
    emit("wait", name, "")
    sys.stdin.readline()


@contextmanager
def repeating(cancel: Check) -> Iterator[None]:
    """Calls cancel until the block ends, since a client cannot tell when its query has begun."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(0.2):
            cancel()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def libpq_login() -> dict[str, str]:
    tls = {"sslmode": "verify-full", "sslrootcert": CA} if CA else {"sslmode": "disable"}
    return {"host": HOST, "port": str(PORT), "user": USER, "password": PASSWORD, "dbname": NAME, **tls}


def odbc_login(driver: str) -> str:
    tls = f"SSLmode=verify-full;pqopt={{sslrootcert={CA}}}" if CA else "SSLmode=disable"
    return f"Driver={driver};Server={HOST};Port={PORT};Database={NAME};UID={USER};PWD={PASSWORD};{tls}"


def mysql_login(driver: str) -> dict[str, object]:
    tls: dict[str, object]
    if driver == "mysqlclient":
        tls = {"ssl_mode": "VERIFY_CA", "ssl": {"ca": CA}} if CA else {"ssl_mode": "DISABLED"}
    else:
        tls = {"ssl_ca": CA, "ssl_verify_cert": True} if CA else {"ssl_disabled": True}
    return {"host": HOST, "port": PORT, "user": USER, "password": PASSWORD, "database": NAME, "charset": "utf8mb4", **tls}
