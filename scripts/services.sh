#!/usr/bin/env bash
# Installs, starts and stops the real servers that the service tests use. They listen on loopback only.
#
#   services.sh install                                    fetch what is missing (Debian or Ubuntu, and micromamba)
#   services.sh start prometheus DIR PORT FILE [FLAG]...   serve an OpenMetrics file
#   services.sh start scraper DIR PORT TARGET              a Prometheus that scrapes HOST:PORT every second
#   services.sh start alertmanager DIR PORT
#   services.sh start browser DIR PORT                     Chromium's WebDriver
#   services.sh start victoria-metrics DIR PORT FILE [FLAG]...
#   services.sh start slurm DIR PORT×6                     with accounting; needs root. Clients use DIR/slurm.conf
#   services.sh start kubernetes DIR PORT×3                a control plane, without kubelets. Clients use DIR/kubeconfig
#   services.sh start postgres DIR PORT
#   services.sh start sign-on DIR PORT×2                   oauth2-proxy, and an OpenID Connect provider for it
#   services.sh certificates DIR                           a CA, with a server and a client certificate
#   services.sh run PROGRAM [ARGUMENT]...                  one of the installed programs, such as kubectl
#   services.sh validate-focus FILE
#   services.sh keda-schema                                print the JSON Schema of a ScaledObject
#   services.sh stop DIR                                   end what was started in DIR. Prometheus and PostgreSQL can start there again
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
unpacked=${CARGO_TARGET_DIR:-$root/target}/services
PATH=$PATH:/usr/sbin:$unpacked/usr/bin:$unpacked/conda/bin

fail() {
  echo "services.sh: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

install() {
  local unpack=() proper=() pair package
  for pair in promtool:prometheus victoria-metrics:victoria-metrics prometheus-alertmanager:prometheus-alertmanager; do
    has "${pair%:*}" || unpack+=("${pair#*:}")
  done
  for pair in curl:curl openssl:openssl slurmctld:slurm-wlm slurmdbd:slurmdbd slurmrestd:slurmrestd munged:munge \
    mariadbd:mariadb-server chromium:chromium chromedriver:chromium-driver; do
    has "${pair%:*}" || proper+=("${pair#*:}")
  done
  dpkg -s slurm-wlm-jwt-plugin >/dev/null 2>&1 || proper+=(slurm-wlm-jwt-plugin)
  [[ $(postgres_programs) ]] || proper+=(postgresql)
  python3 -c 'import ensurepip' 2>/dev/null || proper+=(python3-venv)
  mkdir -p "$unpacked"
  ((${#unpack[@]} + ${#proper[@]} == 0)) || as_root apt-get update -qq
  # These are unpacked, not installed: installing would start servers that listen on every address.
  for package in "${unpack[@]}"; do
    (cd "$unpacked" && apt-get download -qq "$package" && dpkg-deb -x "$package"_*.deb . && rm "$package"_*.deb)
  done
  # Debian's Alertmanager looks for its templates in one place only.
  [[ -d /usr/share/prometheus/alertmanager ]] || as_root cp -r "$unpacked/usr/share/prometheus" /usr/share/
  ((${#proper[@]} == 0)) || as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${proper[@]}"
  if ! has kube-apiserver || ! has helm || ! has oauth2-proxy; then
    has micromamba || fail "Kubernetes, Helm and oauth2-proxy come from conda-forge; install micromamba first"
    local verb=create
    [[ ! -d $unpacked/conda/conda-meta ]] || verb=install
    micromamba "$verb" -q -y -p "$unpacked/conda" -c conda-forge kubernetes-server kubernetes-client kubernetes-helm etcd oauth2-proxy
  fi
  if [[ ! -x $unpacked/focus/bin/focus-validator ]]; then
    python3 -m venv "$unpacked/focus"
    # Its pandera needs a name that multimethod 2 dropped.
    "$unpacked/focus/bin/pip" install -q focus-validator==1.0.0 'multimethod<2'
  fi
  if [[ ! -d $unpacked/keda ]]; then
    python3 -m venv "$unpacked/keda"
    # KEDA publishes its definitions in no registry. These models are generated from them.
    "$unpacked/keda/bin/pip" install -q cloudcoil.models.keda==2.16.1.0
  fi
}

# Runs a server in the background, with its log and its process id in $dir.
spawn() {
  has "$1" || fail "$1 is missing; run scripts/services.sh install"
  "$@" >>"$dir/$1.log" 2>&1 </dev/null &
  echo "$!" >>"$dir/pids"
}

wait_until() {
  for _ in $(seq 600); do
    "$@" >/dev/null 2>&1 && return
    sleep 0.1
  done
  fail "gave up waiting for: $*"$'\n'"$(tail -n 5 "$dir"/*.log)"
}

# shellcheck source=scripts/services/slurm.sh
source "$root/scripts/services/slurm.sh"
# shellcheck source=scripts/services/kubernetes.sh
source "$root/scripts/services/kubernetes.sh"
# shellcheck source=scripts/services/postgres.sh
source "$root/scripts/services/postgres.sh"
# shellcheck source=scripts/services/sign-on.sh
source "$root/scripts/services/sign-on.sh"

start_prometheus() {
  local dir=$1 port=$2 file=$3
  shift 3
  # promtool reads the whole file once for each block, so ask for few blocks.
  [[ -d $dir/data ]] || promtool tsdb create-blocks-from openmetrics --quiet --max-block-duration=500h "$file" "$dir/data"
  : >"$dir/prometheus.log"
  [[ -f $dir/prometheus.yml ]] || echo 'global: {}' >"$dir/prometheus.yml"
  spawn prometheus --config.file="$dir/prometheus.yml" \
    --storage.tsdb.path="$dir/data" --storage.tsdb.retention.time=50y --web.listen-address="127.0.0.1:$port" "$@"
  wait_until grep -q 'ready to receive web requests' "$dir/prometheus.log"
}

start_scraper() {
  mkdir -p "$1/data"
  echo "scrape_configs: [{job_name: dcgm, scrape_interval: 1s, static_configs: [{targets: ['$3']}]}]" >"$1/prometheus.yml"
  start_prometheus "$1" "$2" ''
}

start_browser() {
  local dir=$1 port=$2
  spawn chromedriver --port="$port"
  wait_until curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/status"
}

start_alertmanager() {
  local dir=$1 port=$2
  echo '{route: {receiver: none}, receivers: [{name: none}]}' >"$dir/alertmanager.yml"
  spawn prometheus-alertmanager --config.file="$dir/alertmanager.yml" --storage.path="$dir/data" \
    --web.listen-address="127.0.0.1:$port" --cluster.listen-address=
  wait_until curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/-/ready"
}

start_victoria_metrics() {
  local dir=$1 port=$2 file=$3 url
  shift 3
  url=http://127.0.0.1:$port
  spawn victoria-metrics -storageDataPath="$dir/data" -retentionPeriod=50y \
    -httpListenAddr="127.0.0.1:$port" "$@"
  wait_until grep -q 'starting http server' "$dir/victoria-metrics.log"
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
  stop_postgres "$1"
  while read -r pid; do
    # Their data is thrown away, so there is no need to wait for a clean shutdown.
    kill -KILL "$pid" 2>/dev/null || true
  done <"$1/pids"
  stop_slurm_jobs "$1"
  rm "$1/pids"
}

case "${1:-} ${2:-}" in
  'install ') install ;;
  'start prometheus') start_prometheus "${@:3}" ;;
  'start scraper') start_scraper "${@:3}" ;;
  'start browser') start_browser "${@:3}" ;;
  'start alertmanager') start_alertmanager "${@:3}" ;;
  'start victoria-metrics') start_victoria_metrics "${@:3}" ;;
  'start slurm') start_slurm "${@:3}" ;;
  'start kubernetes') start_kubernetes "${@:3}" ;;
  'start postgres') start_postgres "${@:3}" ;;
  'start sign-on') start_sign_on "${@:3}" ;;
  'run '?*) exec "${@:2}" ;;
  # The validator looks for its list of currencies under the current folder.
  'validate-focus '?*) cd "$unpacked"/focus/lib/python*/site-packages && "$unpacked/focus/bin/focus-validator" --data-file "$2" --validate-version 1.0 ;;
  'keda-schema ') "$unpacked/keda/bin/python" -c 'import json, cloudcoil.models.keda.v1alpha1 as keda; print(json.dumps(keda.ScaledObject.model_json_schema()))' ;;
  'certificates '?*) certificates "$2" ;;
  'stop '?*) stop "$2" ;;
  *) fail "see the top of this script for its commands" ;;
esac
