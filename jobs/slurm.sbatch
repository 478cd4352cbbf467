#!/usr/bin/env bash
# Run one config under Slurm: a scheduler, a worker for each GPU or CPU task, and the driver.
#
#   sbatch --nodes 2 --gpus-per-node 8 --cpus-per-gpu 4 jobs/slurm.sbatch CONFIG.yaml [OVERRIDE...]
#   sbatch --nodes 4 --cpus-per-task 32 jobs/slurm.sbatch CONFIG.yaml [OVERRIDE...]
#
# Submit from a folder that every node sees, with hnn-dist on PATH. The job ends with the driver's
# exit code. Shortly before its time limit it stops the driver and requeues itself to resume.
#
#   HNN_DEVICE     cpu or cuda. Default: cuda if the job has GPUs and the config does not say cpu.
#   HNN_INTERFACE  The network interface between nodes, such as ib0.
#   HNN_REQUEUES   How often the job may requeue itself. Default: 10.
#   NCCL_SOCKET_IFNAME  Lets Lanczos use NCCL between nodes, unencrypted, on this interface.
#
# Slurm gives a node one CPU however many GPUs are asked for, hence --mincpus. A default for
# --cpus-per-gpu would make it refuse --cpus-per-task.
#
#SBATCH --job-name=hnn-dist
#SBATCH --mincpus=4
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

# Spell out a list such as 8(x2),4 as 8 8 4.
each_node() {
    tr , '\n' <<<"$1" | awk -F '[(x)]+' '{ for (n = $2 ? $2 : 1; n--;) print $1 }'
}

# The nodes of a job may be unlike, and no variable tells the GPUs of any but this one.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
mapfile -t cpus < <(each_node "$SLURM_JOB_CPUS_PER_NODE")
mapfile -t tasks < <(each_node "${SLURM_TASKS_PER_NODE:?}")
declare -A gpus=()
while read -r names details; do
    here=$(grep -oE '[=,]gpu(:[^:(,]+)?:[0-9]+' <<<"$details" |
        awk -F : '{ n += $NF } END { print n + 0 }') || true
    for node in $(scontrol show hostnames "${names#Nodes=}"); do gpus[$node]=$here; done
done < <(scontrol show job --details "$SLURM_JOB_ID" | grep '^ *Nodes=.* CPU_IDs=')
if [[ ${gpus[*]:-} != *[1-9]* ]]; then # not every version and plugin words them so
    for node in "${nodes[@]}"; do gpus[$node]=${SLURM_GPUS_ON_NODE:-0}; done
fi

# The workers must suit the device. Of the config, HNN_DEVICE and the overrides, the last wins.
device=$(printf '%s\n' "$(grep -s '^device:.*cpu' "$1")" "device=${HNN_DEVICE:-}" "${*:2}" |
    grep -oE "(^| |--)device[=: '\"]+(cpu|cuda|auto)" | grep -oE '[a-z]+$' | tail -n 1) || true
if [[ ${device:-auto} == auto ]]; then
    [[ ${gpus[*]} == *[1-9]* ]] && device=cuda || device=cpu
elif [[ $device == cuda && ${gpus[*]} != *[1-9]* ]]; then
    echo "error: the device is cuda, but the job has no GPU: submit it with --gpus-per-node" >&2
    exit 2
fi

# A step would inherit what was asked for each task, though its tasks are not those.
step=(env)
for name in $(compgen -e); do
    case $name in
        SLURM_GPUS* | SLURM_NTASKS* | SLURM_NPROCS | SLURM_MEM_PER_* | SLURM_CPUS_PER_* | \
            SLURM_TRES_* | SLURM_GPU_BIND | SLURM_DISTRIBUTION | SRUN_CPUS_PER_TASK)
            step+=(-u "$name") ;;
    esac
done
step+=(srun --nodes 1 --mem 0 --kill-on-bad-exit=0 --wait=0 --export=ALL)

# On Debian a host's own name stands for 127.0.1.1, so also ask another node how it reaches us.
address() {
    local ours found candidate lookup
    ours=$(hostname -I) lookup="getent ahostsv4 $(hostname)"
    found=$($lookup; "${step[@]}" --ntasks 1 --gres none --nodelist "${nodes[-1]}" \
        sh -c "$lookup; echo \$SLURM_LAUNCH_NODE_IPADDR")
    for candidate in $found $ours; do
        [[ " $ours " != *" $candidate "* ]] || { echo "$candidate" && return; }
    done
    hostname
}

private=$(mktemp -d "$PWD/.hnn-dist-job-$SLURM_JOB_ID.XXXXXX")
scheduler='' workers='' driver='' watcher='' out_of_time=''

# Dask's log joins ours until we shut down, after which it is only complaints about that.
touch "$private/running"
exec 4> >(while IFS= read -r line; do [[ ! -e $private/running ]] || echo "$line" >&2; done)

# shellcheck disable=SC2317,SC2329  # the traps call it
shut_down() {
    trap '' TERM USR1
    rm -f "$private/running"
    for processes in "$watcher $driver" "$workers" "$scheduler"; do
        for process in $processes; do kill -TERM "$process" 2>/dev/null || true; done
        for process in $processes; do wait "$process" 2>/dev/null || true; done
    done
    rm -rf "$private"
}
trap shut_down EXIT
trap 'exit 143' TERM
trap 'out_of_time=yes; kill -TERM $driver 2>/dev/null || true' USR1

hnn-dist keygen "$private/dask.yaml" >/dev/null
export DASK_CONFIG=$private/dask.yaml
# Dask imports from its scratch folder, so that is private too. A shared disk may have no locks.
export DASK_TEMPORARY_DIRECTORY=$private DASK_DISTRIBUTED__WORKER__USE_FILE_LOCKING=False

listen=(--protocol tls --scheduler-file "$private/scheduler.json")
listen+=(--no-dashboard --dashboard-address 127.0.0.1:0)
host=()
if [[ -n ${HNN_INTERFACE:-} ]]; then
    listen+=(--interface "$HNN_INTERFACE")
elif ((SLURM_JOB_NUM_NODES == 1)); then
    host=(--host 127.0.0.1)
else
    host=(--host "$(address)")
fi

dask scheduler --port 0 "${host[@]}" "${listen[@]}" 2>&4 &
scheduler=$!

# Each node has a step of its own, so that the loss of one does not end the others.
listen+=(--death-timeout 300)
# Slurm checks --gres against the node with the fewest GPUs, and only cons_tres knows --gpus.
[[ $(scontrol show config) == *cons_tres* ]] && gpu_flag=--gpus= || gpu_flag=--gres=gpu:
count=0
for i in "${!nodes[@]}"; do
    node=${nodes[i]} here=${gpus[${nodes[i]}]:-0} shape=(--whole --cpu-bind none)
    if [[ $device == cuda ]]; then
        ((here > 0)) || continue
        if ((cpus[i] < here)); then
            echo "warning: $here GPUs share ${cpus[i]} CPUs on $node: add --cpus-per-gpu 4" >&2
        fi
        shape+=(--ntasks 1 "$gpu_flag$here")
        worker=(dask cuda worker --memory-limit 0 --device-memory-limit 0)
    else
        memory=$((${SLURM_MEM_PER_CPU:-0} * cpus[i] + ${SLURM_MEM_PER_GPU:-0} * here))
        memory=${SLURM_MEM_PER_NODE:-$memory}
        # Where no tasks were asked for, Slurm counts one for each CPU.
        [[ -n ${SLURM_NTASKS:-}${SLURM_NTASKS_PER_NODE:-} ]] && here=${tasks[i]} || here=1
        [[ -z ${SLURM_CPUS_PER_TASK:-} ]] || shape=(--cpus-per-task "$SLURM_CPUS_PER_TASK")
        shape+=(--ntasks "$here" --gres none)
        threads=${SLURM_CPUS_PER_TASK:-$((cpus[i] > here ? cpus[i] / here : 1))}
        ((memory > 0)) && memory=$((memory / here))MiB || memory=0
        worker=(dask worker --nthreads "$threads" --memory-limit "$memory")
    fi
    "${step[@]}" --nodelist "$node" "${shape[@]}" "${worker[@]}" "${listen[@]}" 2>&4 &
    workers+=" $!"
    count=$((count + here))
done

# The user's overrides come last, and so win.
hnn-dist run "$1" --scheduler-file "$private/scheduler.json" --device "$device" \
    --min-workers "$count" --timeout 300 "${@:2}" &
driver=$!
[[ -z $out_of_time ]] || kill -TERM "$driver"

# No more workers can come once every step has ended, so the driver need not wait for any.
(
    trap - TERM
    # shellcheck disable=SC2086  # a list of processes
    while kill -0 $workers 2>/dev/null; do sleep 0.5; done
    echo "error: every worker has ended; the lines above should say why" >&2
    kill -TERM "$driver"
) &
watcher=$!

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
