# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# PostgreSQL on port base+20, and PgBouncer in transaction mode before it on base+21.

# Sets `postgres_bin`. Root's cache will not do, since the server then runs as another user.
install_postgres() {
  local home=$cache/postgres
  [ "$(id -u)" != 0 ] || home=/var/cache/multibinder/postgres
  if [ ! -x "$home/bin/postgres" ] && command -v micromamba >/dev/null; then
    echo "downloading postgres to $home" >&2
    (umask 022 && micromamba create -q -y -p "$home" -c conda-forge postgresql=18 >&2) || rm -rf "$home"
  fi
  postgres_bin=$home/bin
  if [ ! -x "$postgres_bin/postgres" ]; then
    compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null || install_stopped postgresql
    postgres_bin=$(dirname "$(printf '%s\n' /usr/lib/postgresql/*/bin/postgres | sort -V | tail -n 1)")
  fi
  PATH=$PATH:/usr/sbin
  command -v pgbouncer >/dev/null || install_stopped pgbouncer
}

# Installs a package without starting its service, now or at boot.
install_stopped() (
  policy=/usr/sbin/policy-rc.d
  if [ ! -e $policy ] && command -v apt-get >/dev/null; then
    trap 'as_root rm -f $policy' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin $policy
  fi
  install_packages "$1" || exit
  if command -v systemctl >/dev/null; then as_root systemctl disable "$1" >&2 || true; fi
)

# Makes `data`, owned by the server's user. It is a link if that user cannot reach this directory.
make_postgres_data() {
  if "${as_postgres[@]}" test -x "$PWD"; then mkdir data; else ln -sfn "$(mktemp -d -t multibinder-postgres-XXXXXX)" data; fi
  [ "$(id -u)" != 0 ] || chown nobody data/
  "${as_postgres[@]}" env -C / "$postgres_bin/initdb" -D "$(realpath data)" -U postgres -A trust -E UTF8 --locale=C \
    --no-sync >log 2>&1 || { cat log >&2 && rm -rf data && return 1; }
}

start_postgres() {
  local port=$((base + 20)) pooler=$((base + 21)) data
  as_postgres=(env)
  install_postgres
  if [ "$(id -u)" = 0 ]; then
    # PostgreSQL refuses to run as root.
    as_postgres=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
    chmod o+x "$dir" .
  fi
  [ -d data ] || make_postgres_data
  data=$(realpath data)

  # The processes of a killed server are outside its group, and end when they notice.
  while pgrep --runstates R,S,D -f "^postgres: multibinder-$port:" >/dev/null; do sleep 0.1; done
  rm -f data/postmaster.pid

  install -m 600 -o "$(stat -c %u "$data")" "$tls"/{ca.pem,server.pem,server.key} data/
  configure data/postgresql.conf <<CONF
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
cluster_name = 'multibinder-$port'
max_connections = 500
dynamic_shared_memory_type = mmap
ssl = on
ssl_ca_file = 'ca.pem'
ssl_cert_file = 'server.pem'
ssl_key_file = 'server.key'
CONF
  cat >data/pg_hba.conf <<CONF
host    all postgres    127.0.0.1/32 trust
hostssl all test-client 127.0.0.1/32 cert
host    all all         127.0.0.1/32 scram-sha-256
CONF
  cat >data/pgbouncer.ini <<CONF
[databases]
* = host=127.0.0.1 port=$port user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $pooler
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
log_connections = 0
log_disconnections = 0
CONF
  chmod a+r data/{postgresql.conf,pg_hba.conf,pgbouncer.ini}

  # On SIGTERM both would wait for their clients to leave.
  # shellcheck disable=SC2016 # The inner shell expands these.
  launch "${as_postgres[@]}" env -C "$data" bash -c '
    pgbouncer pgbouncer.ini & pooler=$!
    "$1/postgres" -D "$PWD" & server=$!
    trap "kill -INT $server" TERM
    wait $server || wait $server
    kill -KILL $pooler' postgres "$postgres_bin"
  await "$postgres_bin/pg_isready" -h 127.0.0.1 -p "$port" -U postgres
  announce POSTGRES_URL="postgres://postgres@127.0.0.1:$port/postgres" \
    POSTGRES_POOLER_URL="postgres://postgres@127.0.0.1:$pooler/postgres"
}
