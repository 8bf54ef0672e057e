#!/bin/sh
# Tells dcgm-exporter which Slurm job holds each GPU, so that it adds the hpc_job label.
#
# In slurm.conf, name this one file twice:
#   Prolog=/etc/slurm/dcgm-job-map.sh
#   Epilog=/etc/slurm/dcgm-job-map.sh
#   PrologFlags=Alloc
# and run dcgm-exporter with --hpc-job-mapping-dir=/run/dcgm-job-map.
#
# Slurm numbers GPUs by device file and dcgm-exporter by NVML index, so nvidia-smi is asked for the match.
# Slurm's numbers name no card on a node with MIG instances, where this writes nothing.

map=${DCGM_JOB_MAP:-/run/dcgm-job-map}

# Prints the index of the card whose device file has this number.
index_of() {
  if [ -z "$minors" ]; then
    echo "$1"
  else
    echo "$minors" | awk -v wanted="$1" '$1 == wanted { print NR - 1 }'
  fi
}

# A file is replaced whole, so that the exporter never reads half of one.
rewrite() {
  { grep -vx "$SLURM_JOB_ID" "$1" 2>/dev/null; [ -z "$2" ] || echo "$2"; } >"$map.new"
  mv "$map.new" "$1"
}

label() {
  details=$(timeout 20 nvidia-smi -q -x 2>/dev/null)
  case $details in *'<current_mig>Enabled'*) return ;; esac
  minors=$(echo "$details" | sed -n 's|.*<minor_number>\([0-9]*\)</minor_number>.*|\1|p')
  for gpu in $(echo "$SLURM_JOB_GPUS" | tr -c '0-9' ' '); do
    index=$(index_of "$gpu")
    [ -z "$index" ] || rewrite "$map/$index" "$SLURM_JOB_ID"
  done
}

unlabel() {
  for file in "$map"/*; do
    ! grep -qx "$SLURM_JOB_ID" "$file" 2>/dev/null || rewrite "$file" ""
  done
}

# Slurm gives these scripts no PATH, and drains the node if one fails.
PATH=$PATH:/usr/local/bin:/usr/bin:/bin
umask 022
mkdir -p "$map" && (
  flock -w 30 9 || exit
  case $SLURM_SCRIPT_CONTEXT in
    prolog_slurmd) [ -z "$SLURM_JOB_GPUS" ] || label ;;
    epilog_slurmd) unlabel ;;
  esac
) 9>"$map.lock"
exit 0
