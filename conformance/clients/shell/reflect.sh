# psql lists and describes every relation. The argument is the program.
set -u
. "$(dirname "$0")/report.sh"
psql=$1

export PGHOST="$DB_HOST" PGPORT="$DB_PORT" PGUSER="$DB_USER" PGPASSWORD="$DB_PASSWORD" PGDATABASE="$DB_NAME" PGSSLMODE=disable
client() { "$psql" --no-psqlrc --no-align; }

same '\d \dt+ \di \dp'
same '\d+ public.*'
same 'SELECT tablename, indexname FROM pg_indexes; SELECT relname FROM pg_stat_user_tables; TABLE pg_views;'
same 'TABLE information_schema.columns; TABLE information_schema.table_constraints; TABLE information_schema.constraint_column_usage;'
same 'SELECT c.tableoid, c.xmin, c.relname FROM pg_class c; SELECT xmin, * FROM pg_index LIMIT 1;'
