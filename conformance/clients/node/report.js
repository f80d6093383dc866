// The login from the environment, and the report that the Go test reads (see ../doc.go).
'use strict';
const fs = require('node:fs');
const timers = require('node:timers/promises');

const env = process.env;
exports.login = {
  host: env.DB_HOST,
  port: Number(env.DB_PORT),
  user: env.DB_USER,
  password: env.DB_PASSWORD,
  database: env.DB_NAME,
  ssl: env.DB_CA ? { ca: fs.readFileSync(env.DB_CA), host: env.DB_HOST } : false,
};
exports.WRITE = 'DELETE FROM orders';
exports.OVER_THE_CAP = 'SELECT * FROM readings';
exports.COUNT = 'SELECT count(*) AS n FROM customers';
exports.VALUES = ['Zoë\'s \\ "q"; -- /* 😀 ? $1', Buffer.from(Array.from({ length: 256 }, (_, i) => i)), 0.1, null];

function emit(kind, name, value) {
  console.log([kind, name, String(value).replaceAll('\n', ' ')].join('\t'));
}
exports.emit = emit;

exports.errorOf = (promise) => promise.then(() => Promise.reject(new Error('no error')), (error) => error);

exports.same = async (name, check) => {
  try {
    emit('same', name, JSON.stringify(await check()));
  } catch (error) {
    emit('broken', name, error);
  }
};

exports.refused = async (name, action, count) => {
  if (!env.DB_GATEWAY) return;
  try {
    emit('refused', name, (await exports.errorOf(action())).message);
    emit('usable', name, await count());
  } catch (error) {
    emit('broken', name, error);
  }
};

// Returns the query's error. The cancel is repeated, since a client cannot tell when its query has begun.
exports.cancelled = async (query, cancel) => {
  const ended = exports.errorOf(query);
  for (;;) {
    const error = await Promise.race([ended, timers.setTimeout(200)]);
    if (error) return error;
    await cancel();
  }
};
