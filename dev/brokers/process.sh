# shellcheck shell=bash disable=SC2154 # `run` sets the shared variables.
# A broker's process: each function works on the files `pid` and `log` in the current directory.

# The broker leads a process group of its own, so that a signal ends it, its children and nothing else.
launch() {
  rm -f pid
  [ ! -f log ] || cat log >>earlier.log
  : >log
  # shellcheck disable=SC2016 # The inner shell expands these.
  setsid bash -c '
    echo $$ >pid
    if [ -n "${BROKERS_OWNER:-}" ]; then { tail --pid="$BROKERS_OWNER" -f /dev/null; kill -KILL 0; } & fi
    exec "$@"' broker "$@" </dev/null >>log 2>&1 &
  until [ -s pid ]; do sleep 0.05; done
}

launch_java() {
  local flags
  read -ra flags <<<"${BROKERS_JVM:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC}"
  launch java -Xms256m -Xmx1g -XX:-UsePerfData -Djava.net.preferIPv4Stack=true "${flags[@]}" "$@"
}

# Zombies do not count: a container may have no init to reap them.
group_alive() { [ -s pid ] && pgrep --pgroup "$(cat pid)" --runstates R,S,D,T >/dev/null; }

# Waits until the command succeeds. Fails, showing the log, if the broker dies or ten minutes pass.
await() {
  local deadline=$((SECONDS + 600))
  until "$@" >/dev/null 2>&1; do
    if ! kill -0 "$(cat pid)" 2>/dev/null || [ $SECONDS -gt $deadline ]; then
      echo "the broker in $PWD did not start; its log ends:" >&2
      tail -n 40 log >&2
      end_broker KILL
      return 1
    fi
    sleep 0.5
  done
}

# Sends the signal $1 and waits, following up with SIGKILL after a minute.
end_broker() {
  local signal=$1 deadline=$((SECONDS + 60))
  if group_alive; then kill "-$signal" -- "-$(cat pid)" || true; fi
  while group_alive; do
    if [ $SECONDS -gt $deadline ]; then kill -KILL -- "-$(cat pid)" || true; fi
    sleep 0.2
  done
  rm -f pid
}

# Downloads the jars that $1.pom.xml names, once.
fetch_jars() {
  if [ -d "$cache/$1" ] && command -v java >/dev/null; then return; fi
  need_java
  echo "downloading $1 to $cache" >&2
  mvn -q -B -f "$here/$1.pom.xml" dependency:copy-dependencies \
    -DincludeScope=runtime -DoutputDirectory="$cache/$1.part" >&2
  rm -rf "${cache:?}/$1"
  mv "$cache/$1.part" "$cache/$1"
}
