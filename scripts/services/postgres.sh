# shellcheck shell=bash
# PostgreSQL. `postgres` needs nothing, `locked` the password "open sesame" over TLS, and `client` its certificate.

postgres_programs() {
  find /usr/lib/postgresql -maxdepth 2 -name bin 2>/dev/null | sort -V | tail -n 1
}

# It refuses to run as root.
as_postgres=(env)
((EUID != 0)) || as_postgres=(setpriv --reuid=postgres --regid=postgres --clear-groups)

start_postgres() {
  local dir=$1 port=$2 is_new=false
  PATH=$(postgres_programs):$PATH
  cd "$dir" || exit
  if [[ ! -d cluster ]]; then
    is_new=true
    certificates .
    chmod 600 server.key
    ((EUID != 0)) || chown -R postgres .
    "${as_postgres[@]}" initdb --no-sync -A trust -U postgres -E UTF8 --locale=C -D cluster >initdb.log
    printf '%s\n' 'host all postgres 127.0.0.1/32 trust' 'hostssl all locked 127.0.0.1/32 scram-sha-256' \
      'hostssl all client 127.0.0.1/32 cert' >cluster/pg_hba.conf
  fi
  spawn "${as_postgres[@]}" postgres -D cluster -h 127.0.0.1 -p "$port" -k '' -c ssl=on \
    -c "ssl_cert_file=$dir/server.pem" -c "ssl_key_file=$dir/server.key" -c "ssl_ca_file=$dir/ca.pem"
  local psql=(psql -h 127.0.0.1 -p "$port" -U postgres -q)
  wait_until "${psql[@]}" -c 'select 1'
  if $is_new; then
    "${psql[@]}" -c "create role locked login password 'open sesame'; create role client login"
  fi
}

# As in a crash, but its other processes and its shared memory go too.
stop_postgres() {
  [[ ! -f $1/cluster/postmaster.pid ]] || (cd / && "${as_postgres[@]}" "$(postgres_programs)/pg_ctl" -s -D "$1/cluster" -m immediate stop)
}
