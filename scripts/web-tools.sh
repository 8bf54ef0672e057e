#!/usr/bin/env bash
# The tools that check the dashboard. They come from npm, and building gputhrift needs none of them.
#
#   web-tools.sh lint   lint the script and the style sheets, and check the script's types
#   web-tools.sh axe    print axe-core, which the browser tests use to check accessibility
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${CARGO_TARGET_DIR:-$root/target}/web-tools
pages=$root/crates/server/src/pages

if [[ ! -d $tools/node_modules/axe-core ]]; then
  npm install --silent --no-save --ignore-scripts --prefix "$tools" \
    axe-core@4.14.1 @biomejs/biome@2.6.12 typescript@7.1.2 >&2
fi

case ${1:-} in
  axe) cat "$tools/node_modules/axe-core/axe.min.js" ;;
  lint)
    cd "$root"
    # One style sheet follows another on purpose, so the order of selectors says nothing.
    "$tools/node_modules/.bin/biome" lint --error-on-warnings --skip=style/noDescendingSpecificity "$pages"
    "$tools/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --target es2023 "$pages/app.js"
    ;;
  *)
    echo 'web-tools.sh: see the top of this script for its commands' >&2
    exit 2
    ;;
esac
