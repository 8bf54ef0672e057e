//! A script that sets up a node with nothing but `nvidia-smi`.

use std::fmt::Write;

use gputhrift_model::plan::{Mode, Platform};

use crate::pools::{Pool, Setup, Site};

pub const FILE: &str = "nvidia-smi.sh";

const HEAD: &str = r#"#!/bin/sh
# Usage, as root on a drained node: sh nvidia-smi.sh POOL [GPU]
# Stop DCGM and every other client of the driver first. MIG instances do not survive a reboot.
set -eu

mig_mode() { nvidia-smi -i "$1" --query-gpu=mig.mode.current --format=csv,noheader; }

stop_mps() {
  [ -d "/run/nvidia-mps/$1" ] || return 0
  echo quit | CUDA_MPS_PIPE_DIRECTORY="/run/nvidia-mps/$1" nvidia-cuda-mps-control || true
}

# Both commands fail when there is nothing to destroy, so what is left is checked instead.
clear_instances() {
  stop_mps "$1"
  [ "$(mig_mode "$1")" = Enabled ] || return 0
  nvidia-smi mig -i "$1" -dci || true
  nvidia-smi mig -i "$1" -dgi || true
  if nvidia-smi mig -i "$1" -lgi | grep -q ' MIG '; then
    echo "GPU $1 still has MIG instances: something is using them" >&2
    exit 1
  fi
}

whole() {
  clear_instances "$1"
  [ "$(mig_mode "$1")" != Enabled ] || nvidia-smi -i "$1" -mig 0
}

divide() {
  clear_instances "$1"
  nvidia-smi -i "$1" -mig 1
  if [ "$(mig_mode "$1")" != Enabled ]; then
    echo "GPU $1 needs a reset first: nvidia-smi -i $1 --gpu-reset" >&2
    exit 1
  fi
  nvidia-smi mig -i "$1" -cgi "$2" -C
}

take_turns() {
  whole "$1"
  nvidia-smi compute-policy -i "$1" --set-timeslice "$2"
}

# Clients set the same CUDA_MPS_PIPE_DIRECTORY. Each may have $2 MiB and $3% of the threads, or less if it asks.
start_mps() {
  whole "$1"
  export CUDA_MPS_PIPE_DIRECTORY="/run/nvidia-mps/$1"
  mkdir -p "$CUDA_MPS_PIPE_DIRECTORY"
  CUDA_VISIBLE_DEVICES=$(nvidia-smi -i "$1" --query-gpu=uuid --format=csv,noheader) nvidia-cuda-mps-control -d
  echo "set_default_device_pinned_mem_limit 0 $2M" | nvidia-cuda-mps-control
  echo "set_default_active_thread_percentage $3" | nvidia-cuda-mps-control
}

case ${1:?give a pool} in
"#;

pub fn script(site: &Site) -> String {
    let mut text = HEAD.to_owned();
    for pool in site.configurations() {
        _ = writeln!(text, "  {})", pool.name);
        for (index, setup) in pool.setups.iter().enumerate() {
            let gpu = if site.has_fleet() {
                index.to_string()
            } else {
                r#""${2:?give the index of a GPU}""#.to_owned()
            };
            let (action, arguments) = action(site, pool, setup);
            _ = writeln!(text, "    {action} {gpu}{arguments}");
        }
        text += "    ;;\n";
    }
    text + "  *)\n    echo \"no such pool: $1\" >&2\n    exit 2\n    ;;\nesac\n"
}

fn action(site: &Site, pool: &Pool, setup: &Setup) -> (&'static str, String) {
    let clients = pool.requests.iter().filter(|request| request.mode == Mode::Mps);
    let limits =
        clients.map(|request| site.mps_limits(pool, request)).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)));
    match (setup.sharing.map(|sharing| sharing.mode), limits) {
        _ if !setup.instances.is_empty() => {
            let placed = setup
                .instances
                .iter()
                .map(|(profile, start)| start.map_or(profile.clone(), |start| format!("{profile}:{start}")));
            ("divide", format!(" {}", placed.collect::<Vec<_>>().join(",")))
        }
        (Some(Mode::TimeSlicing), _) if pool.requests.is_empty() => ("take_turns", " 0".to_owned()),
        (Some(Mode::TimeSlicing), _) => {
            ("take_turns", if pool.has_interactive_work() { " 1" } else { " 3" }.to_owned())
        }
        // A scheduler starts its own daemon.
        (Some(Mode::Mps), Some((mib, threads))) if site.brief.platform == Platform::Bare => {
            ("start_mps", format!(" {mib} {threads}"))
        }
        _ => ("whole", String::new()),
    }
}
