// A login with no free SQL, by node-pg or mysql2. The arguments must be refused.
'use strict';
const { login, same, emit, errorOf, VALUES } = require('./report');

async function main() {
  const values = [3, VALUES[0]];
  let conn, calls;
  if (process.env.DB_DIALECT === 'postgres') {
    conn = new (require('pg').Client)(login);
    await conn.connect();
    calls = [undefined, 'kept'].map((name) => async () => (await conn.query({ name, text: 'CALL name_of($1, $2)', values })).rows[0].name);
  } else {
    conn = await require('mysql2/promise').createConnection(login);
    calls = ['query', 'execute'].map((method) => async () => (await conn[method]('CALL name_of(?, ?)', values))[0][0].name);
  }
  for (const call of calls) await same('first call', call);
  for (const sql of process.argv.slice(2)) emit('refused', JSON.stringify(sql), (await errorOf(conn.query(sql))).message);
  for (const call of calls) await same('later call', call);
  await conn.end();
}

main();
