# shellcheck shell=bash
# oauth2-proxy, with an OpenID Connect provider for it. DIR must have oauth2-proxy.cfg and users.json.

start_sign_on() {
  local dir=$1 port=$2 provider_port=$3 ask=(curl --silent --fail --noproxy '*')
  openssl genrsa -out "$dir/oidc.key" 2048 2>/dev/null
  spawn python3 "${root:?}/scripts/services/oidc-provider.py" "$dir" "$provider_port"
  wait_until "${ask[@]}" "http://127.0.0.1:$provider_port/keys"
  OAUTH2_PROXY_CLIENT_SECRET=unchecked OAUTH2_PROXY_COOKIE_SECRET=$(openssl rand -hex 16) \
    spawn oauth2-proxy --config="$dir/oauth2-proxy.cfg" --http-address="127.0.0.1:$port"
  wait_until "${ask[@]}" "http://127.0.0.1:$port/ping"
}
