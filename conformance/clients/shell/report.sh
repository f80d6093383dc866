# The report that the Go test reads (see ../doc.go). A script that sources this defines `client`,
# which runs its standard input on one connection, prints bare values and goes on after an error.

emit() { printf '%s\t%s\t%s\n' "$1" "$2" "$(printf %s "$3" | tr '\n' ' ')"; }

same() {
	out=$(printf '%s\n' "$1" | client 2>"$HOME/errors")
	if [ -s "$HOME/errors" ]; then emit broken "$1" "$(cat "$HOME/errors")"; else emit same "$1" "$out"; fi
}

refused() {
	[ -n "${DB_GATEWAY:-}" ] || return 0
	# A result that is cut short can end without a newline, so another comes before the count.
	out=$(printf '%s\nSELECT 0;\nSELECT count(*) FROM customers;\n' "$2" | client 2>"$HOME/errors" | tail -n 1)
	emit refused "$1" "$(cat "$HOME/errors")"
	emit usable "$1" "$out"
}
