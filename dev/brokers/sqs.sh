# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# An emulator of SQS and SNS, on port base+28. It keeps everything in memory, so a restart empties it.

moto_version=5.2.5

install_moto() {
  local home=$1
  [ ! -e "$home/installed" ] || return 0
  need python3:python3
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
  echo "downloading moto to $home" >&2
  # A virtual environment cannot be moved into place, so a file marks a whole one.
  python3 -m venv --clear "$home" >&2
  "$home/bin/pip" install -q "moto[sqs,sns]==$moto_version" flask flask-cors >&2
  touch "$home/installed"
}

start_sqs() {
  local home=$cache/moto-$moto_version port=$((base + 28))
  install_moto "$home"
  mkdir -p data
  launch env AWS_EC2_METADATA_DISABLED=true "$home/bin/python" "$here/sqs.py" "$port"
  await grep -q 'Running on' log
  announce SQS_ENDPOINT="http://127.0.0.1:$port" AWS_EC2_METADATA_DISABLED=true
}
