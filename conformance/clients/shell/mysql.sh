# The command-line client of MySQL or MariaDB. The argument is the program.
set -u
. "$(dirname "$0")/report.sh"
mysql=$1
. "$(dirname "$0")/mysql-client.sh"

same 'SELECT * FROM samples ORDER BY id;'
same 'SHOW DATABASES; SHOW TABLES; DESCRIBE orders; SHOW CREATE TABLE orders;'
same 'use information_schema'
same 'SELECT @@version_comment LIMIT 1; SELECT DATABASE(), USER() IS NULL, @@character_set_client;'
options='--safe-updates --select-limit=4 --show-warnings --comments'
same 'SELECT id /* a comment */ FROM orders ORDER BY id; SELECT 1 / 0;'
options=
refused 'write: plain' 'DELETE FROM orders;'
refused 'rows: plain' 'SELECT * FROM readings;'
