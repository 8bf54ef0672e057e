#!/usr/bin/env bash
# Installs, starts and stops the real servers that the service tests use. They listen on loopback only.
#
#   services.sh install                                    fetch what is missing (Debian or Ubuntu)
#   services.sh start prometheus DIR PORT FILE [FLAG]...   serve an OpenMetrics file
#   services.sh start victoria-metrics DIR PORT FILE [FLAG]...
#   services.sh certificates DIR                           a CA, with a server and a client certificate
#   services.sh stop DIR                                   end what was started in DIR
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
unpacked=${CARGO_TARGET_DIR:-$root/target}/services
PATH=$PATH:$unpacked/usr/bin

fail() {
  echo "services.sh: $*" >&2
  exit 1
}

# Packages are unpacked, not installed: installing would start servers that listen on every address.
install() {
  local missing=() pair
  for pair in promtool:prometheus victoria-metrics:victoria-metrics curl:curl openssl:openssl; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  mkdir -p "$unpacked"
  local package
  for package in "${missing[@]}"; do
    case $package in
      curl | openssl) "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$package" ;;
      *) (cd "$unpacked" && apt-get download -qq "$package" && dpkg-deb -x "$package"_*.deb . && rm "$package"_*.deb) ;;
    esac
  done
}

# Runs a server in the background, and waits until its log says that it is ready.
launch() {
  local dir=$1 ready=$2 pid
  shift 2
  command -v "$1" >/dev/null || fail "$1 is missing; run scripts/services.sh install"
  "$@" >"$dir/log" 2>&1 </dev/null &
  pid=$!
  echo "$pid" >>"$dir/pids"
  for _ in $(seq 600); do
    grep -q "$ready" "$dir/log" && return
    kill -0 "$pid" 2>/dev/null || break
    sleep 0.1
  done
  fail "$1 did not start: $(tail -n 5 "$dir/log")"
}

start_prometheus() {
  local dir=$1 port=$2 file=$3
  shift 3
  # promtool reads the whole file once for each block, so ask for few blocks.
  promtool tsdb create-blocks-from openmetrics --quiet --max-block-duration=500h "$file" "$dir/data"
  echo 'global: {}' >"$dir/prometheus.yml"
  launch "$dir" 'ready to receive web requests' prometheus --config.file="$dir/prometheus.yml" \
    --storage.tsdb.path="$dir/data" --storage.tsdb.retention.time=50y --web.listen-address="127.0.0.1:$port" "$@"
}

start_victoria_metrics() {
  local dir=$1 port=$2 file=$3 url
  shift 3
  url=http://127.0.0.1:$port
  launch "$dir" 'starting http server' victoria-metrics -storageDataPath="$dir/data" -retentionPeriod=50y \
    -httpListenAddr="127.0.0.1:$port" "$@"
  local ask=(curl --silent --show-error --fail --noproxy '*' --retry 10 --retry-connrefused --retry-delay 1)
  "${ask[@]}" --data-binary "@$file" "$url/api/v1/import/prometheus"
  # Imports are parsed in the background, and become searchable about a second after a flush.
  local rows
  rows=$(grep -vc '^#' "$file")
  for _ in $(seq 600); do
    [[ $("${ask[@]}" "$url/metrics") == *"vm_rows_added_to_storage_total $rows"$'\n'* ]] && break
    sleep 0.1
  done
  "${ask[@]}" "$url/internal/force_flush"
  sleep 2
}

certificates() {
  cd "$1"
  local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2) name
  "${new[@]}" -subj /CN=test-ca -keyout ca.key -out ca.pem 2>/dev/null
  for name in server client; do
    "${new[@]}" -subj "/CN=$name" -CA ca.pem -CAkey ca.key -keyout "$name.key" -out "$name.pem" \
      -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1 2>/dev/null
  done
}

stop() {
  [[ -f $1/pids ]] || return 0
  local pid
  while read -r pid; do
    # Their data is thrown away, so there is no need to wait for a clean shutdown.
    kill -KILL "$pid" 2>/dev/null || true
  done <"$1/pids"
  rm "$1/pids"
}

case "${1:-} ${2:-}" in
  'install ') install ;;
  'start prometheus') start_prometheus "${@:3}" ;;
  'start victoria-metrics') start_victoria_metrics "${@:3}" ;;
  'certificates '?*) certificates "$2" ;;
  'stop '?*) stop "$2" ;;
  *) fail "usage: install | start SERVER DIR PORT FILE [FLAG]... | certificates DIR | stop DIR" ;;
esac
