# shellcheck shell=bash
# A broker's ports and configuration file, and the addresses that are printed for it.

# Prints the first of 30 unused ports. They lie below the kernel's ephemeral range, and below testkit's.
free_ports() {
  local first
  while true; do
    first=$((20000 + RANDOM % 160 * 30))
    [ -n "$(ss -Htan "sport >= :$first and sport < :$((first + 30))")" ] || break
  done
  echo "$first"
}

# Prints NAME=VALUE arguments in a form that a shell can source.
announce() {
  local pair
  for pair; do printf 'export %s=%q\n' "${pair%%=*}" "${pair#*=}"; done
}

# Writes stdin, less the keys that extra.conf sets, and then extra.conf, to the file $1.
configure() {
  touch extra.conf
  awk -F ' *= *' 'FILENAME == "extra.conf" { extra[$1]; next } !($1 in extra)' extra.conf - | cat - extra.conf >"$1"
}
