# A login with no free SQL. The first argument is the client of MySQL or MariaDB, and the rest must be refused.
set -u
. "$(dirname "$0")/report.sh"
mysql=$1
shift
. "$(dirname "$0")/mysql-client.sh"

same "CALL name_of(3, 'Zoë''s');"
options='--comments --binary-mode --delimiter=@@@'
printf '%s\n@@@\n' "$@" | client 2>&1 | sed -n 's/^ERROR /refused\tstatement\t/p'
options=
same "CALL name_of('3', '');"
