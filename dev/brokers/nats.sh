# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# NATS, on ports base+23 to base+27: clients on the first, and the next for a cluster's routes, if extra.conf has one.

nats_version=v2.15.3
# For a Go that is too old to fetch the toolchain that the server asks for.
nats_go_version=1.26.8

# Prints the path of a Go of version 1.21 or later.
nats_go() {
  need go:golang-go
  if [ -n "$(go env GOTOOLCHAIN)" ]; then
    command -v go
    return
  fi
  local module root=$cache/go-$nats_go_version
  module=golang.org/toolchain@v0.0.1-go$nats_go_version.linux-$(go env GOARCH)
  if [ ! -d "$root" ]; then
    go mod download "$module" >&2 || return
    rm -rf "$root.part"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module" "$root.part"
    chmod -R +x "$root.part/bin" "$root.part/pkg/tool"
    mv "$root.part" "$root"
  fi
  echo "$root/bin/go"
}

# It is built from source: conda-forge has no server, and Debian's has neither priority groups nor schedules.
install_nats() (
  home=$cache/nats-$nats_version
  [ ! -x "$home/nats-server" ] || return 0
  mkdir -p "$home"
  exec 9>"$home/lock"
  flock 9
  [ ! -x "$home/nats-server" ] || return 0
  echo "building nats-server in $home" >&2
  go=$(nats_go)
  GOBIN=$home/part CGO_ENABLED=0 GOTOOLCHAIN=auto "$go" install "github.com/nats-io/nats-server/v2@$nats_version" >&2
  mv "$home/part/nats-server" "$home/nats-server"
)

# In extra.conf, $TLS_CERT, $TLS_KEY and $TLS_CA are the server's certificate, its key and their authority.
start_nats() {
  install_nats
  local port=$((base + 23))
  configure nats.conf <<CONF
listen = "127.0.0.1:$port"
server_name = "nats-$port"
jetstream = { store_dir: "$PWD/data" }
CONF
  launch env TLS_CERT="\"$tls/server.pem\"" TLS_KEY="\"$tls/server.key\"" TLS_CA="\"$tls/ca.pem\"" \
    "$cache/nats-$nats_version/nats-server" --config nats.conf
  await grep -q 'Server is ready' log
  announce NATS_URL="nats://127.0.0.1:$port"
}
