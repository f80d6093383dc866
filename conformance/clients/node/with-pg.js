// node-pg: parameters, named statements, pg-cursor, the pool and timeouts.
'use strict';
const pg = require('pg');
const Cursor = require('pg-cursor');
const { login, same, refused, errorOf, WRITE, OVER_THE_CAP, COUNT, VALUES } = require('./report');

async function main() {
  const client = new pg.Client({ ...login, application_name: 'report', statement_timeout: 600000, idle_in_transaction_session_timeout: 600000 });
  await client.connect();
  const rows = async (...args) => (await client.query(...args)).rows;
  const count = async () => (await rows(COUNT))[0].n;
  const paged = async (sql, pages = Infinity) => {
    const cursor = client.query(new Cursor(sql));
    const found = [];
    for (let page; found.length < pages && (page = await cursor.read(70)).length > 0;) found.push(page);
    await cursor.close();
    return found;
  };

  await same('types', async () => {
    const { command, rowCount, fields, rows } = await client.query('SELECT * FROM samples ORDER BY id');
    return { command, rowCount, fields, rows };
  });
  await same('parameters', () => rows('SELECT $1::text AS a, $2::bytea AS b, $3::float8 AS c, $4::int AS d', VALUES));
  for (const id of [1, 2]) {
    await same(`named statement ${id}`, () => rows({ name: 'one', text: 'SELECT * FROM orders WHERE id = $1', values: [id] }));
  }
  await same('several statements', async () => (await client.query('BEGIN; SELECT 1; COMMIT')).map((r) => [r.command, r.rows]));
  await same('empty statement', () => rows(''));
  await same('rows at a time', () => rows({ text: 'SELECT * FROM orders ORDER BY id', rows: 7 }));
  await same('cursor', () => paged('SELECT * FROM readings ORDER BY id LIMIT 200'));
  await same('cursor closed early', () => paged('SELECT * FROM readings ORDER BY id', 2));
  await same('server error', async () => {
    const { code, message, position, severity } = await errorOf(rows('SELECT nothing FROM orders WHERE id = $1', [1]));
    return { code, message, position, severity };
  });
  await same('pool', async () => {
    const pool = new pg.Pool({ ...login, max: 2 });
    const results = await Promise.all([1, 2, 3, 4, 5].map((id) => pool.query('SELECT name FROM customers WHERE id = $1', [id])));
    await pool.end();
    return results.map((result) => result.rows);
  });
  await same('timeout', async () => {
    await rows('BEGIN; SET LOCAL statement_timeout = 300');
    const { code } = await errorOf(rows('SELECT pg_sleep(20)'));
    await rows('ROLLBACK');
    return [code, await count()];
  });
  await refused('write: simple', () => rows(WRITE), count);
  await refused('write: with parameters', () => rows(`${WRITE} WHERE id = $1`, [1]), count);
  await refused('write: cursor', () => paged(WRITE), count);
  await refused('rows: simple', () => rows(OVER_THE_CAP), count);
  await refused('rows: with parameters', () => rows(`${OVER_THE_CAP} WHERE id > $1`, [0]), count);
  await refused('rows: cursor', () => paged(OVER_THE_CAP), count);
  await client.end();
}

main();
