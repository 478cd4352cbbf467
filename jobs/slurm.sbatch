#!/usr/bin/env bash
# Run one config under Slurm: a scheduler, a worker for each GPU or CPU task, and the driver.
#
#   sbatch --nodes 2 --gpus-per-node 8 jobs/slurm.sbatch CONFIG.yaml [OVERRIDE...]
#   sbatch --nodes 4 --cpus-per-task 32 jobs/slurm.sbatch CONFIG.yaml [OVERRIDE...]
#
# Submit from a folder that every node sees, with hnn-dist on PATH. The job ends with the driver's
# exit code. Shortly before its time limit it stops the driver and requeues itself to resume.
#
#   HNN_DEVICE     cpu or cuda. Default: cuda if the job has GPUs.
#   HNN_INTERFACE  The network interface between nodes, such as ib0.
#   HNN_REQUEUES   How often the job may requeue itself. Default: 10.
#   NCCL_SOCKET_IFNAME  Lets Lanczos use NCCL between nodes, unencrypted, on this interface.
#
#SBATCH --job-name=hnn-dist
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

if (($# == 0)); then
    echo "usage: sbatch [OPTION...] jobs/slurm.sbatch CONFIG.yaml [OVERRIDE...]" >&2
    exit 2
fi

private=$(mktemp -d "$PWD/.hnn-dist-job-$SLURM_JOB_ID.XXXXXX")
scheduler='' workers='' driver='' out_of_time=''

# Dask's log joins ours until we shut down, after which it is only complaints about that.
touch "$private/running"
exec 4> >(while IFS= read -r line; do [[ ! -e $private/running ]] || echo "$line" >&2; done)

# shellcheck disable=SC2317,SC2329  # the traps call it
shut_down() {
    trap '' TERM USR1
    rm -f "$private/running"
    for process in $driver $workers $scheduler; do
        kill -TERM "$process" 2>/dev/null || true
        wait "$process" 2>/dev/null || true
    done
    rm -rf "$private"
}
trap shut_down EXIT
trap 'exit 143' TERM
trap 'out_of_time=yes; kill -TERM $driver 2>/dev/null || true' USR1

hnn-dist keygen "$private/dask.yaml" >/dev/null
export DASK_CONFIG=$private/dask.yaml

listen=(--protocol tls --scheduler-file "$private/scheduler.json")
listen+=(--no-dashboard --dashboard-address 127.0.0.1:0)
host=()
if [[ -n ${HNN_INTERFACE:-} ]]; then
    listen+=(--interface "$HNN_INTERFACE")
elif ((SLURM_JOB_NUM_NODES == 1)); then
    host=(--host 127.0.0.1)
else
    host=(--host "$(hostname)")
fi

dask scheduler --port 0 "${host[@]}" "${listen[@]}" 2>&4 &
scheduler=$!

# The loss of one worker or node must not end the others.
step=(srun --no-kill --kill-on-bad-exit=0 --wait=0 --export=ALL)
listen+=(--death-timeout 300)
gpus=${SLURM_GPUS_ON_NODE:-0}
device=${HNN_DEVICE:-$( ((gpus > 0)) && echo cuda || echo cpu)}
if [[ $device == cuda ]]; then
    count=$((SLURM_JOB_NUM_NODES * gpus))
    "${step[@]}" --ntasks "$SLURM_JOB_NUM_NODES" --ntasks-per-node 1 --whole \
        dask cuda worker --memory-limit 0 --device-memory-limit 0 "${listen[@]}" 2>&4 &
else
    count=${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}
    cores=${SLURM_CPUS_PER_TASK:-1}
    if [[ -n ${SLURM_MEM_PER_CPU:-} ]]; then
        memory=$((SLURM_MEM_PER_CPU * cores))MiB
    elif ((${SLURM_MEM_PER_NODE:-0} > 0)); then
        memory=$((SLURM_MEM_PER_NODE * cores / SLURM_CPUS_ON_NODE))MiB
    fi
    "${step[@]}" --ntasks "$count" --cpus-per-task "$cores" \
        dask worker --nthreads "$cores" --memory-limit "${memory:-auto}" "${listen[@]}" 2>&4 &
fi
workers=$!

# The user's overrides come last, and so win.
hnn-dist run "$1" --scheduler-file "$private/scheduler.json" --device "$device" \
    --min-workers "$count" --timeout 300 "${@:2}" &
driver=$!
[[ -z $out_of_time ]] || kill -TERM "$driver"

# A trapped signal ends `wait` early, so wait again for as long as the driver is there.
while kill -0 "$driver" 2>/dev/null; do
    wait "$driver" || true
done
status=0
wait "$driver" || status=$?
driver=''

if [[ -n $out_of_time ]] && ((status != 0)); then
    if ((${SLURM_RESTART_COUNT:-0} < ${HNN_REQUEUES:-10})); then
        echo "out of time: requeueing, to resume from the checkpoint" >&2
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "out of time and requeues: submit the same job again to resume" >&2
    fi
fi
exit "$status"
