# The command-line client of MySQL or MariaDB. The argument is the program.
set -u
. "$(dirname "$0")/report.sh"
mysql=$1

case $("$mysql" --version):$DB_CA in
*MariaDB*:) tls=--skip-ssl ;;
*MariaDB*) tls=--ssl-verify-server-cert ;;
*:) tls=--ssl-mode=DISABLED ;;
*) tls=--ssl-mode=VERIFY_IDENTITY ;;
esac
options=
client() {
	MYSQL_PWD=$DB_PASSWORD "$mysql" --no-defaults --protocol=tcp --host="$DB_HOST" --port="$DB_PORT" --user="$DB_USER" "$tls" \
		${DB_CA:+"--ssl-ca=$DB_CA"} --default-character-set=utf8mb4 --binary-as-hex --skip-column-names --force --skip-reconnect \
		$options "$DB_NAME"
}

same 'SELECT * FROM samples ORDER BY id;'
same 'SHOW DATABASES; SHOW TABLES; DESCRIBE orders; SHOW CREATE TABLE orders;'
same 'use information_schema'
same 'SELECT @@version_comment LIMIT 1; SELECT DATABASE(), USER() IS NULL, @@character_set_client;'
options='--safe-updates --select-limit=4 --show-warnings --comments'
same 'SELECT id /* a comment */ FROM orders ORDER BY id; SELECT 1 / 0;'
options=
refused 'write: plain' 'DELETE FROM orders;'
refused 'rows: plain' 'SELECT * FROM readings;'
