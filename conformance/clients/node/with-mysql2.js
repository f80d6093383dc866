// mysql2: text and binary results, streams, several statements, the pool and cancelling.
'use strict';
const mysql = require('mysql2/promise');
const { login, same, refused, errorOf, cancelled, WRITE, OVER_THE_CAP, COUNT, VALUES } = require('./report');

async function main() {
  const conn = await mysql.createConnection({ ...login, multipleStatements: true, supportBigNumbers: true });
  const rows = async (...args) => (await conn.query(...args))[0];
  const count = async () => (await rows(COUNT))[0].n;
  const streamed = (sql) => conn.connection.query(sql).stream({ highWaterMark: 7 }).toArray();

  for (const method of ['query', 'execute']) {
    await same(`types by ${method}`, async () => {
      const [found, fields] = await conn[method]('SELECT * FROM samples WHERE id > ? ORDER BY id', [0]);
      return [found, fields.map((f) => [f.schema, f.table, f.name, f.columnType, f.columnLength, f.flags, f.decimals, f.characterSet, f.extendedFormat])];
    });
    await same(`parameters by ${method}`, async () => (await conn[method]('SELECT ? AS a, HEX(?) AS b, ? AS c, ? AS d', VALUES))[0]);
    await same(`server error by ${method}`, async () => {
      const { errno, sqlState, message } = await errorOf(conn[method]('SELECT nothing FROM orders'));
      return { errno, sqlState, message };
    });
    await refused(`write: by ${method}`, () => conn[method](WRITE), count);
    await refused(`rows: by ${method}`, () => conn[method](OVER_THE_CAP), count);
  }
  await same('one statement, other types', async () => {
    const statement = await conn.prepare('SELECT name FROM customers WHERE id = ?');
    const found = [];
    for (const id of [1, '2', null, true]) found.push((await statement.execute([id]))[0]);
    await statement.close();
    return found;
  });
  await same('warnings', async () => [await rows("SELECT CAST('x' AS SIGNED)"), await rows('SHOW WARNINGS')]);
  await same('several statements', () => rows('SELECT 1; SELECT name FROM customers ORDER BY id;'));
  await same('stream', () => streamed('SELECT * FROM readings ORDER BY id LIMIT 200'));
  await refused('rows: stream', () => streamed(OVER_THE_CAP), count);
  await same('transaction', async () => {
    await conn.beginTransaction();
    const found = await count();
    await conn.commit();
    await conn.ping();
    return found;
  });
  await same('reset', async () => {
    await rows('SET @left_behind = 1');
    await conn.reset();
    return rows('SELECT @left_behind');
  });
  const pool = mysql.createPool({ ...login, connectionLimit: 2 });
  await same('pool', () => Promise.all([1, 2, 3, 4, 5].map(async (id) => (await pool.execute('SELECT name FROM customers WHERE id = ?', [id]))[0])));
  await same('cancel', async () => {
    // Alone in a select list, SLEEP reports success when it is interrupted.
    const slow = rows('SELECT id FROM customers WHERE SLEEP(2 + id)');
    const { errno } = await cancelled(slow, () => pool.query(`KILL QUERY ${conn.threadId}`));
    return [errno, await count()];
  });
  await pool.end();
  await conn.end();
}

main();
