# shellcheck shell=bash
# Installs what is missing from the system's packages. Progress goes to stderr.

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "install your system's equivalent of these Debian packages, then run this again: $*" >&2
    return 1
  fi
  echo "installing $*" >&2
  as_root apt-get update -qq >&2 &&
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# Takes WHAT:PACKAGE pairs, where WHAT is a command or an absolute path, and installs the packages of those absent.
need() {
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || [[ $pair = /* && -e ${pair%:*} ]] || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# Maven, and a JDK of version 17 or later.
need_java() {
  local version
  version=$(javac -version 2>/dev/null | sed -n 's/^javac \([0-9]*\).*/\1/p') || true
  [ "${version:-0}" -ge 17 ] || install_packages openjdk-17-jdk-headless || install_packages default-jdk-headless
  need mvn:maven
}

# What the three clients need to compile.
need_build_tools() {
  need cc:build-essential c++:build-essential make:build-essential pkg-config:pkg-config protoc:protobuf-compiler \
    /usr/include/openssl/ssl.h:libssl-dev /usr/include/zlib.h:zlib1g-dev
}
