# A login with no free SQL. The first argument is psql, and the rest must be refused.
set -u
. "$(dirname "$0")/report.sh"
psql=$1
shift

export PGHOST="$DB_HOST" PGPORT="$DB_PORT" PGUSER="$DB_USER" PGPASSWORD="$DB_PASSWORD" PGDATABASE="$DB_NAME"
export PGSSLMODE=verify-full PGSSLROOTCERT="$DB_CA"
client() { "$psql" --no-psqlrc --no-align --tuples-only --set=id=3 --set=unless="Zoë's \\" "$@"; }

same "CALL name_of(:id, :'unless');"
for sql; do
	shift
	set -- "$@" --command="$sql"
done
client "$@" 2>&1 | sed -n 's/^ERROR: /refused\tstatement\t/p'
same "CALL name_of(:'id', '');"
