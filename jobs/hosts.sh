#!/usr/bin/env bash
# Run one config on hosts that you reach by ssh. The scheduler and the driver run here.
#
#   jobs/hosts.sh HOST[,HOST...] CONFIG.yaml [OVERRIDE...]
#
# Every host needs the environment that holds hnn-dist, at the same path as this one. They need not
# share a disk. A host gets a worker for each GPU, or else one worker with all its cores.
# The script ends with the driver's exit code, and the workers end with the script.
#
#   HNN_DEVICE   cpu leaves GPUs unused.
#   HNN_ADDRESS  The name or address by which the hosts reach this one. Default: it is found.
#   HNN_SSH      The command that runs a shell line on a host. Default: ssh -o BatchMode=yes
#   NCCL_SOCKET_IFNAME  Lets Lanczos use NCCL between hosts, unencrypted, on this interface.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 HOST[,HOST...] CONFIG.yaml [OVERRIDE...]" >&2
    exit 2
fi
IFS=, read -ra hosts <<<"$1"
read -ra ssh <<<"${HNN_SSH:-ssh -o BatchMode=yes}"
dask=$(command -v dask) || { echo "error: activate the environment of hnn-dist" >&2; exit 2; }

# On Debian a host's own name stands for 127.0.1.1, so also ask the others how they reach us.
address() {
    local ours found candidate host lookup
    ours=$(hostname -I 2>/dev/null) lookup="getent ahostsv4 $(hostname) 2>/dev/null"
    found=$(sh -c "$lookup")
    for host in "${hosts[@]}"; do
        found+=" $("${ssh[@]}" "$host" "$lookup; echo \${SSH_CONNECTION%% *}" </dev/null)"
        for candidate in $found; do
            [[ " $ours " != *" $candidate "* ]] || { echo "$candidate" && return; }
        done
    done
    read -r candidate _ <<<"$ours $(hostname)" && echo "$candidate"
}

private=$(mktemp -d "$PWD/.hnn-dist-job.XXXXXX")
scheduler='' driver=''

# Dask's log joins ours until we shut down, after which it is only complaints about that.
touch "$private/running"
exec 4> >(while IFS= read -r line; do [[ ! -e $private/running ]] || echo "$line" >&2; done)

# The workers' shells read this pipe, which closes however this script ends, and then stop.
mkfifo "$private/alive"
exec 3<>"$private/alive"

# shellcheck disable=SC2317,SC2329  # the traps call it
shut_down() {
    trap '' INT TERM HUP
    rm -f "$private/running"
    for process in $driver $scheduler; do
        kill -TERM "$process" 2>/dev/null || true
        wait "$process" 2>/dev/null || true
    done
    exec 3>&- 4>&-
    wait
    rm -rf "$private"
}
trap shut_down EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

hnn-dist keygen "$private/dask.yaml" >/dev/null
export DASK_CONFIG=$private/dask.yaml
# Dask imports from its scratch folder, so that is private too. A shared disk may have no locks.
export DASK_TEMPORARY_DIRECTORY=$private DASK_DISTRIBUTED__WORKER__USE_FILE_LOCKING=False

listen=(--protocol tls --no-dashboard --dashboard-address 127.0.0.1:0)
"$dask" scheduler --host "${HNN_ADDRESS:-$(address)}" --port 0 "${listen[@]}" \
    --scheduler-file "$private/scheduler.json" 2>&4 3>&- &
scheduler=$!
until contact=$(grep -so 'tls://[^"]*"' "$private/scheduler.json"); do
    kill -0 "$scheduler" 2>/dev/null || { echo "error: the scheduler did not start" >&2; exit 1; }
    sleep 0.1
done
listen+=(--death-timeout 300 "${contact%\"}")

# The key goes to a host's standard input, where no list of processes shows it.
# shellcheck disable=SC2016  # for the host's shell
receive='own=$(mktemp -d) || exit; export DASK_TEMPORARY_DIRECTORY="$own" DASK_CONFIG="$own/dask.yaml"'
receive+="; head -c $(wc -c <"$DASK_CONFIG") >\"\$DASK_CONFIG\""
# shellcheck disable=SC2016
linger='trap : HUP PIPE; read -r _; rm -f "$DASK_CONFIG"; kill $! 2>/dev/null; wait; rm -rf "$own"'
variables=(env)
[[ -z ${NCCL_SOCKET_IFNAME:-} ]] || variables+=("NCCL_SOCKET_IFNAME=$NCCL_SOCKET_IFNAME")
count=0
for host in "${hosts[@]}"; do
    gpus=$("${ssh[@]}" "$host" 'nvidia-smi -L 2>/dev/null | grep -c ^GPU || true' </dev/null) ||
        { echo "error: cannot run a command on $host" >&2; exit 1; }
    if ((gpus > 0)) && [[ ${HNN_DEVICE:-} != cpu ]]; then
        worker=("$dask" cuda worker --memory-limit 0 --device-memory-limit 0)
        count=$((count + gpus))
    else
        worker=("$dask" worker)
        count=$((count + 1))
    fi
    line=$(printf '%q ' "${variables[@]}" "${worker[@]}" "${listen[@]}")
    (
        exec <"$private/alive" 2>&4 3>&-
        cat "$DASK_CONFIG" - | "${ssh[@]}" "$host" "$receive; $line & $linger"
    ) &
done

# The user's overrides come last, and so win.
hnn-dist run "$2" --scheduler-file "$private/scheduler.json" --device "${HNN_DEVICE:-auto}" \
    --min-workers "$count" --timeout 300 "${@:3}" 3>&- &
driver=$!
status=0
wait "$driver" || status=$?
driver=''
exit "$status"
