"""asyncpg: type introspection, portals with a row limit, COPY, timeouts and the pool's reset."""

import asyncio
import io
import ssl
from collections.abc import Awaitable, Callable

import asyncpg

import report
from report import AWKWARD, COUNT, EVERY_BYTE, OVER_THE_CAP, SLOW, WRITE, error_of

run = asyncio.new_event_loop().run_until_complete
login = {
    "host": report.HOST,
    "port": report.PORT,
    "user": report.USER,
    "password": report.PASSWORD,
    "database": report.NAME,
    "ssl": ssl.create_default_context(cafile=report.CA) if report.CA else False,
}
conn = run(asyncpg.connect(**login))


def same(name: str, action: Callable[[], Awaitable[object]]) -> None:
    report.same(name, lambda: run(action()))


def refused(name: str, action: Callable[[], Awaitable[object]]) -> None:
    report.refused(name, lambda: run(action()), lambda: run(conn.fetchval(COUNT)))


async def prepared() -> object:
    statement = await conn.prepare("SELECT name FROM customers WHERE id = $1")
    return statement.get_parameters(), statement.get_attributes(), [await statement.fetchval(n) for n in (1, 2, 99)]


async def iterate(sql: str) -> object:
    async with conn.transaction():
        return [row async for row in conn.cursor(sql, prefetch=70)]


async def two_cursors() -> object:
    async with conn.transaction(isolation="repeatable_read", readonly=True):
        first, second = await conn.cursor("SELECT id FROM readings ORDER BY id"), await conn.cursor("SELECT id FROM orders ORDER BY id")
        await first.forward(10)
        return await first.fetch(3), await second.fetchrow(), await first.fetch(2)


async def copy_out(table: str) -> object:
    out = io.BytesIO()
    return await conn.copy_from_table(table, output=out, format="csv", header=True), out.getvalue()


async def pool() -> object:
    async with asyncpg.create_pool(**login, min_size=2, max_size=2, server_settings={"search_path": "public"}) as connections:

        async def borrow(n: int) -> object:
            async with connections.acquire() as one:
                zone = await one.fetchval("SHOW TimeZone")
                await one.execute("SET TimeZone = 'Asia/Tokyo'")
                return zone, await one.fetchval("SELECT name FROM customers WHERE id = $1", n)

        return await asyncio.gather(*(borrow(n) for n in range(8)))


same("types", lambda: conn.fetch("SELECT * FROM samples ORDER BY id"))
same("parameters", lambda: conn.fetch("SELECT $1::text, $2::bytea, $3::int[], $4::mood", AWKWARD, EVERY_BYTE, [1, None], "calm"))
same("first row of more than the cap", lambda: conn.fetchrow("SELECT * FROM readings ORDER BY id"))
same("prepared", prepared)
same("fetchmany", lambda: conn.fetchmany("SELECT name FROM customers WHERE id = $1", [(n,) for n in range(5)]))
same("cursor", lambda: iterate("SELECT * FROM readings ORDER BY id LIMIT 200"))
same("two cursors", two_cursors)
same("copy", lambda: copy_out("samples"))
same("pool", pool)
same("command tag", lambda: conn.execute("SELECT * FROM orders"))
report.same("server error", lambda: error_of(lambda: run(conn.fetch("SELECT nothing FROM orders"))))
report.same("timeout", lambda: (error_of(lambda: run(conn.fetch(SLOW, timeout=0.3))), run(conn.fetchval(COUNT))))
refused("write: simple", lambda: conn.execute(WRITE))
refused("write: prepared", lambda: conn.execute(WRITE + " WHERE id = $1", 1))
refused("rows: fetch", lambda: conn.fetch(OVER_THE_CAP))
refused("rows: cursor", lambda: iterate(OVER_THE_CAP))
refused("rows: copy", lambda: copy_out("readings"))
run(conn.close())
