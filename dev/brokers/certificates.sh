# shellcheck shell=bash
# A private certificate authority, and what it signs.

# Writes NAME.pem and NAME.key (PKCS #8) in the current directory. Arguments: NAME COMMON_NAME OPENSSL_OPTION...
certify() {
  local output
  output=$(openssl req -config /dev/null -x509 -days 365 -newkey rsa:2048 -nodes \
    -keyout "$1.key" -out "$1.pem" -subj "/CN=$2" "${@:3}" 2>&1) || { echo "$output" >&2 && return 1; }
}

# The server's certificate names only `localhost`, so 127.0.0.1 is the same broker under the wrong host name.
make_certificates() (
  mkdir -p "$1.part"
  cd "$1.part" || exit
  authority=(-addext 'basicConstraints=critical,CA:TRUE' -addext 'keyUsage=critical,keyCertSign')
  leaf=(-CA ca.pem -CAkey ca.key -addext 'basicConstraints=critical,CA:FALSE')
  certify ca 'Test CA' "${authority[@]}"
  certify other-ca 'Unrelated CA' "${authority[@]}"
  certify server localhost "${leaf[@]}" -addext extendedKeyUsage=serverAuth -addext subjectAltName=DNS:localhost
  certify client test-client "${leaf[@]}" -addext extendedKeyUsage=clientAuth
  mv "$1.part" "$1"
)
