# Defines `client` for the program in $mysql, with any further $options.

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
