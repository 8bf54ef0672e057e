# shellcheck shell=bash
# A Slurm with accounting and slurmrestd: nodes gpu1 and gpu2, each with four fake H100s of four shards.
# If DIR/more.conf exists, its lines are added to slurm.conf.

start_slurm() {
  local dir=$1 db_port=$2 dbd_port=$3 ctld_port=$4 rest_port=$5 node_ports=("$6" "$7") number
  local here='NodeAddr=127.0.0.1 NodeHostname=localhost'
  ((EUID == 0)) || fail "Slurm needs root"
  # slurmdbd listens on whatever the host's name resolves to.
  [[ $(getent ahostsv4 "$(hostname)") == 127.* ]] || fail "this host's name must resolve to loopback"
  cd "$dir" || exit
  chmod 755 .
  mkdir -p dev tmp state munge spool/gpu{1,2}
  for number in 0 1 2 3; do
    mknod -m 666 "dev/nvidia$number" c 1 3
  done
  mungekey --create --keyfile=munge/key
  spawn munged --foreground --force --key-file=munge/key --socket="$dir/munge/socket" --pid-file=munge/pid --seed-file=munge/seed
  (umask 077 && openssl rand 32 >jwt.key)

  # MariaDB deletes the temporary tables that it finds when it starts, also those of another instance.
  mariadb-install-db --no-defaults --user=root --datadir="$dir/db" --tmpdir="$dir/tmp" --skip-test-db >install.log 2>&1
  spawn mariadbd --no-defaults --user=root --datadir="$dir/db" --tmpdir="$dir/tmp" --socket="$dir/db.socket" --bind-address=127.0.0.1 --port="$db_port"
  wait_until mariadb --no-defaults -S db.socket -e 'select 1'
  mariadb --no-defaults -S db.socket -e "create database jobs; grant all on jobs.* to slurm@localhost identified by 'test'"

  local shared=(SlurmUser=root "AuthInfo=socket=$dir/munge/socket" AuthAltTypes=auth/jwt "AuthAltParameters=jwt_key=$dir/jwt.key")
  (umask 077 && printf '%s\n' "${shared[@]}" DbdHost=localhost DbdAddr=127.0.0.1 "DbdPort=$dbd_port" \
    CommunicationParameters=NoInAddrAny "PidFile=$dir/dbd.pid" StorageType=accounting_storage/mysql StorageHost=127.0.0.1 \
    "StoragePort=$db_port" StorageUser=slurm StoragePass=test StorageLoc=jobs >slurmdbd.conf)
  printf '%s\n' "${shared[@]}" ClusterName=test 'SlurmctldHost=localhost(127.0.0.1)' "SlurmctldPort=$ctld_port" \
    CommunicationParameters=NoCtldInAddrAny,NoInAddrAny "StateSaveLocation=$dir/state" "SlurmdSpoolDir=$dir/spool/%n" \
    "SlurmctldPidFile=$dir/ctld.pid" "SlurmdPidFile=$dir/%n.pid" ProctrackType=proctrack/linuxproc TaskPlugin=task/none \
    MpiDefault=none MailProg=/bin/true SelectType=select/cons_tres SelectTypeParameters=CR_Core_Memory DefMemPerCPU=10 \
    SlurmdParameters=config_overrides SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0 ReturnToService=2 \
    "Prolog=$dir/hook" "Epilog=$dir/hook" GresTypes=gpu,shard AccountingStorageType=accounting_storage/slurmdbd \
    AccountingStorageHost=127.0.0.1 "AccountingStoragePort=$dbd_port" "AccountingStoragePass=$dir/munge/socket" \
    AccountingStorageTRES=gres/gpu,gres/gpu:h100,gres/shard \
    'NodeName=DEFAULT CPUs=16 RealMemory=1000 Gres=gpu:h100:4,shard:16' \
    "NodeName=gpu1 $here Port=${node_ports[0]}" "NodeName=gpu2 $here Port=${node_ports[1]}" 'PartitionName=gpu Nodes=ALL Default=YES' >slurm.conf
  [[ ! -f more.conf ]] || cat more.conf >>slurm.conf
  printf '%s\n' "Name=gpu Type=h100 File=$dir/dev/nvidia[0-3]" 'Name=shard Count=16' >gres.conf
  mkdir -p bin
  printf '#!/bin/sh\nprintf "<minor_number>%%s</minor_number>\\n" 0 1 2 3\n' >bin/nvidia-smi
  # Both nodes are this host, so each gets a map of its own.
  # shellcheck disable=SC2016
  printf '#!/bin/sh\nPATH=%s/bin DCGM_JOB_MAP=%s/map-$SLURMD_NODENAME exec /bin/sh %s\n' "$dir" "$dir" "${root:?}/crates/pipeline/data/dcgm-job-map.sh" >hook
  chmod +x hook bin/nvidia-smi

  export SLURM_CONF=$dir/slurm.conf
  spawn slurmdbd -D
  wait_until sacctmgr --immediate add cluster test
  sacctmgr --immediate add account vision,speech
  sacctmgr --immediate add user root account=vision,speech
  spawn slurmctld -D
  spawn slurmd -D -N gpu1
  spawn slurmd -D -N gpu2
  wait_until sh -c 'sinfo -h -o %t%D | grep -x idle2'
  SLURM_JWT=daemon SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files \
    spawn slurmrestd -u nobody -g nogroup -a rest_auth/jwt "127.0.0.1:$rest_port"
  wait_until curl --silent --noproxy '*' "http://127.0.0.1:$rest_port/"
}

# Jobs and their step daemons outlive slurmd. They are known by this cluster's configuration in their environment.
stop_slurm_jobs() {
  local file
  [[ -f $1/slurm.conf ]] || return 0
  while read -r file; do
    [[ $(readlink "${file%/*}/cwd") != "$1" ]] || kill -KILL "${file//[^0-9]/}" 2>/dev/null || true
  done < <(grep -lszxF "SLURM_CONF=$1/slurm.conf" /proc/[0-9]*/environ)
}
