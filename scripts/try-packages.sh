#!/usr/bin/env bash
# try-packages.sh [FILE]   Installs the tarball, the Debian package and the last commit, and uses each as an ordinary user
# outside the checkout. FILE is telemetry to report on beside the demo's. Needs root, and removes the package again.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
[[ ! -e /usr/bin/gputhrift ]] || { echo 'gputhrift is installed here, and would be replaced' >&2 && exit 1; }
place=$(mktemp -d)
trap 'dpkg --purge gputhrift >/dev/null 2>&1; rm -rf "$place"' EXIT
chmod 755 "$place"
[[ -z ${1:-} ]] || install -m 644 "$1" "$place/telemetry"

try() {
  local home
  home=$(mktemp -d -p "$place")
  chown nobody "$home"
  # shellcheck disable=SC2016
  setpriv --reuid=nobody --regid=nogroup --clear-groups env -i --chdir="$home" HOME="$home" PATH="$1/bin:/usr/bin:/bin" bash -euc '
    [[ $(command -v gputhrift) == "$1/bin/gputhrift" ]]
    gputhrift demo --write example >demo.txt
    grep -q "A useful GPU-hour costs" demo.txt
    for input in example/formats/table.xlsx ../telemetry; do
      [[ ! -e $input ]] || gputhrift report "$input" --gpu-price 2.50 | grep "A useful GPU-hour costs"
    done' - "$1" 2>"$place/log" || { cat "$place/log" >&2 && return 1; }
}

has_manual() {
  man --warnings -l "$1/share/man/man1/gputhrift-report.1.gz" 2>"$place/log" | grep -- --gpu-price >/dev/null
  [[ ! -s $place/log ]] || { cat "$place/log" >&2 && return 1; }
  bash -n "$1/share/bash-completion/completions/gputhrift"
}

"$root/scripts/package.sh" "$place/dist"
echo 'The tarball'
mkdir "$place/unpacked"
tar -xf "$place"/dist/*.tar.gz --strip-components=1 --directory "$place/unpacked"
try "$place/unpacked"
has_manual "$place/unpacked"

echo 'The Debian package'
# Small images tell dpkg to leave manuals out.
dpkg --path-include='/usr/share/*' --install "$place"/dist/*.deb
try /usr
has_manual /usr
dpkg --purge gputhrift

echo 'cargo install --git'
(cd "$place" && cargo install --quiet --locked --git "file://$root" --root "$place/cargo" gputhrift)
try "$place/cargo"
