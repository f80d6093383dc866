# psql's describing commands, cursors and copying. The argument is the program.
set -u
. "$(dirname "$0")/report.sh"
psql=$1

export PGHOST="$DB_HOST" PGPORT="$DB_PORT" PGUSER="$DB_USER" PGPASSWORD="$DB_PASSWORD" PGDATABASE="$DB_NAME" PGSSLMODE=disable
if [ -n "$DB_CA" ]; then export PGSSLMODE=verify-full PGSSLROOTCERT="$DB_CA"; fi
client() { "$psql" --no-psqlrc --no-align --tuples-only; }

same '\d+ customers \d+ orders \d+ samples \d+ secrets \d+ events \d+ events_2024 \d+ big_orders \d+ order_total'
same '\d customers_id_seq \d+ orders_by_day \d place \d "Sales".* \sf net'
same '\sv big_orders'
same '\d \dt+ \di \dv+ \dm+ \ds \dP+ \dn+ \df+ \dT+ \dD+ \dx \dx+ \l'
same '\du+ \dp \ddp \dd \da \do+ \dC \dc \dO \dL+ \db \dA+ \dAc \dF \dy \dX \dRp \des \dew \det \dl \dconfig work_mem'
same 'SELECT * FROM samples ORDER BY id; SELECT total FROM orders \gdesc'
same 'SELECT max(id) AS last FROM orders \gset \\ SELECT :last;'
same '\set FETCH_COUNT 7 \\ SELECT * FROM orders ORDER BY id;'
same '\set ON_ERROR_ROLLBACK on \\ BEGIN; SELECT 1; COMMIT;'
same '\copy samples TO pstdout CSV HEADER'
same '\encoding LATIN1 \\ SELECT length(body) FROM samples ORDER BY id;'
same 'PREPARE one (int) AS SELECT name FROM customers WHERE id = $1; EXECUTE one (3); DEALLOCATE one; DISCARD ALL;'
same 'EXPLAIN (COSTS OFF) SELECT * FROM big_orders;'
refused 'write: plain' 'DELETE FROM orders;'
refused 'write: with ON_ERROR_ROLLBACK' '\set ON_ERROR_ROLLBACK on \\ BEGIN; DELETE FROM orders;'
refused 'rows: plain' 'SELECT * FROM readings;'
refused 'rows: with FETCH_COUNT' '\set FETCH_COUNT 100 \\ SELECT * FROM readings;'
