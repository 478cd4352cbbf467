"""The scripts of jobs/, on a real Slurm and on hosts that are network namespaces."""

import json
import os
import shlex
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
import yaml

from hnn_dist.cli.run import resolve

ROOT = Path(__file__).parents[2]
JOBS = ROOT / "jobs"


@pytest.fixture
def slurm():
    """A command prefix under which ``sbatch`` works."""
    if wrapper := os.environ.get("HNN_TEST_SLURM"):
        return shlex.split(wrapper)
    if not shutil.which("sbatch"):
        pytest.skip("no sbatch on PATH, and HNN_TEST_SLURM names no command that provides one")
    return []


def test_slurm_runs_both_engines_requeues_and_passes_on_failure(
    slurm, retrieval, embedding, family, tmp_path
):
    # The first run of `late` cannot finish, so the warning of the time limit is sure to find it.
    script = f"""
        submit() {{ sbatch --parsable --mem-per-cpu 1000 --output "$1.log" "${{@:2}}"; }}
        field() {{ scontrol show job "$1" | grep -o " $2=[^ ]*" | cut -d= -f2; }}
        batch={JOBS / "slurm.sbatch"}
        late=$(submit late --ntasks 2 $batch late.yaml --out late)
        embed=$(submit embed --cpus-per-task 2 $batch {embedding.config} --out embed)
        bad=$(submit bad $batch {retrieval.config} --out bad --tol 0)

        until ls late/.work/checkpoints/hnn.*.npz || [ -z "$(squeue -h -j $late)" ]; do
            sleep 0.2
        done >/dev/null 2>&1
        stat -c %a .hnn-dist-job-$late.*/ .hnn-dist-job-$late.*/dask.yaml
        scancel --batch --signal USR1 $late
        while [ $(field $late JobState) = RUNNING ]; do sleep 0.2; done
        cp {retrieval.config} late.yaml
        while [ -n "$(squeue -h -j $late,$embed,$bad)" ]; do
            scontrol update job $late StartTime=now 2>/dev/null; sleep 0.5
        done
        field $late Restarts
        for job in $late $embed $bad; do field $job ExitCode; done
    """
    config = yaml.safe_load(retrieval.config.read_text())
    endless = {"solver": "gradient", "tol": 1e-12, "max_passes": 10**6}
    (tmp_path / "late.yaml").write_text(yaml.safe_dump(config | endless))
    for name in ("x.npy", "y.npy"):
        shutil.copy(retrieval.config.with_name(name), tmp_path)
    result = family.run([*slurm, "bash", "-c", script], cwd=tmp_path)
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert result.stdout.split() == ["700", "600", "1", "0:0", "0:0", "2:0"], result.stderr + logs
    retrieval.check(tmp_path / "late")
    embedding.check(tmp_path / "embed")
    assert "Traceback" not in logs
    assert retrieval.report(tmp_path / "late")["hardware"]["cluster"]["workers"] == 2
    assert embedding.report(tmp_path / "embed")["hardware"]["cluster"]["threads"] == 2
    assert not list(tmp_path.glob(".hnn-dist-job*"))


# They stand in for Dask and for us, and say what they were given.
DASK = """#!/bin/sh
gpus=${CUDA_VISIBLE_DEVICES:-none}
case $1 in
    cuda) echo "$gpus" | tr , '\\n' | sed "s/^/GPU /; s/$/ of $SLURM_CPUS_ON_NODE CPUs/";;
    worker) echo "$3 threads, $5";;
esac >>"$SLURM_JOB_ID.workers"
exec sleep 60
"""
DRIVER = """#!/bin/sh
[ "$1" = keygen ] && exit
for _ in $(seq 300); do
    [ "$(cat "$SLURM_JOB_ID.workers" | wc -l)" = "$8" ] && exit
    sleep 0.1
done 2>/dev/null
echo "the driver waited for $8 workers" >>"$SLURM_JOB_ID.workers"
"""
BOTH_GPUS = ["GPU 0 of {0} CPUs", "GPU 1 of {0} CPUs"]
ALLOCATIONS = {  # of a node with 8 CPUs and 2 GPUs
    "--gpus-per-node 2": [each.format(4) for each in BOTH_GPUS],
    "--gres gpu:2 --cpus-per-gpu 3": [each.format(6) for each in BOTH_GPUS],
    "--ntasks 2 --gpus-per-task 1 --cpus-per-task 2": [each.format(4) for each in BOTH_GPUS],
    "--gpus 2 --ntasks-per-gpu 1": [each.format(2) for each in BOTH_GPUS],
    "--exclusive": [each.format(8) for each in BOTH_GPUS],
    "--exclusive --mem 8G | --device cpu": ["8 threads, 8192MiB"],
    "--exclusive --cpus-per-task 2 --mem 8G | device=cpu": ["2 threads, 8192MiB"],
    "--ntasks-per-node 2 --cpus-per-task 2 --mem-per-cpu 1G": ["2 threads, 2048MiB"] * 2,
    "--gpus 1 --mem-per-gpu 3G | --device=cpu": ["4 threads, 3072MiB"],
}


def test_slurm_gives_the_workers_what_was_asked_for_in_any_words(slurm, family, tmp_path):
    for name, text in {"dask": DASK, "hnn-dist": DRIVER, "run.yaml": ""}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    lines = ["[ \"$(sinfo -h -o '%c %G')\" = '8 gpu:2' ] || exit 77", 'PATH="$PWD:$PATH"']
    for words in ALLOCATIONS:
        flags, _, overrides = words.partition("|")
        lines.append(f"sbatch --parsable {flags} {JOBS / 'slurm.sbatch'} run.yaml {overrides}")
    lines.append('while [ -n "$(squeue -h -n hnn-dist)" ]; do sleep 0.2; done')
    result = family.run([*slurm, "bash", "-c", "\n".join(lines)], cwd=tmp_path)
    if result.returncode == 77:
        pytest.skip("this Slurm is not one node with 8 CPUs and 2 GPUs")
    found = [(tmp_path / f"{job}.workers").read_text() for job in result.stdout.split()]
    assert dict(zip(ALLOCATIONS, map(str.splitlines, found), strict=True)) == ALLOCATIONS


JOBQUEUE = """
import sys
import hnn_dist
from dask_jobqueue import SLURMCluster
from distributed import Client

loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
flags = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
with SLURMCluster(
    cores=2, processes=1, memory="2GB", scheduler_options=loopback, worker_extra_args=flags
) as cluster, Client(cluster) as client:
    cluster.adapt(minimum=0, maximum=1)
    model = hnn_dist.fit(*sys.argv[1:], aligned=True, client=client, timeout=120)
    print(model.converged, *client.nthreads().values())
"""


def test_dask_jobqueue_submits_workers_when_a_job_needs_them(slurm, retrieval, family, tmp_path):
    pytest.importorskip("dask_jobqueue")
    files = [retrieval.config.with_name(name) for name in ("x.npy", "y.npy")]
    result = family.run([*slurm, sys.executable, "-c", JOBQUEUE, *files], cwd=tmp_path)
    assert result.stdout.split() == ["True", "2"], result.stderr


# Two hosts on a bridge. The script's own namespace, which has nothing else, is the third,
# and its name stands for a loopback address, as on Debian.
NETWORK = """
    set -e
    hostname head
    printf '127.0.0.1 localhost\\n127.0.1.1 head\\n' >hosts
    mount --bind hosts /etc/hosts
    mount -t tmpfs tmpfs /run
    ip link set lo up
    ip link add name hub up type bridge
    ip address add 10.0.0.1/24 dev hub
    for n in 2 3; do
        ip netns add host$n
        ip link add name port$n master hub up type veth peer name eth0 netns host$n
        ip -n host$n address add 10.0.0.$n/24 dev eth0
        ip -n host$n link set eth0 up
        ip -n host$n link set lo up
    done
"""

# Run on host3 as it is given its worker. It has no certificate, and trusts any server.
STRANGER = """
import asyncio, glob, json, ssl, time
from distributed.core import connect

async def ask(address, **how):
    comm = await connect(address, timeout=1, **how)
    await comm.write({"op": "identity"})
    return (await comm.read())["type"]

def attempt(address, **how):
    try:
        return asyncio.run(ask(address, **how))
    except OSError:
        return "refused"

while True:
    try:
        address = json.load(open(glob.glob(".hnn-dist-job.*/scheduler.json")[0]))["address"]
        break
    except (IndexError, ValueError):
        time.sleep(0.1)
anonymous = ssl.create_default_context()
anonymous.check_hostname, anonymous.verify_mode = False, ssl.CERT_NONE
from distributed import Security
found = {
    "address": address,
    "no certificate": attempt(address, ssl_context=anonymous),
    "no TLS": attempt(address.replace("tls", "tcp")),
    "the job's key": attempt(address, **Security().get_connection_args("client")),
}
json.dump(found, open("stranger.json", "w"))
"""

# A host sees neither the job's folder nor its key, and ssh tells it nothing of the caller.
SSH = """#!/bin/sh
case "$1 $2" in host3*worker*) ip netns exec host3 {python} stranger.py </dev/null;; esac
folder=$PWD && cd /
exec ip netns exec "$1" env -u DASK_CONFIG TMPDIR=/run sh -c "mount -t tmpfs none $folder; $2"
"""


def test_hosts_in_separate_networks_work_over_tls_and_refuse_a_stranger(
    embedding, family, unshare, tmp_path
):
    if not shutil.which("ip"):
        pytest.skip("no `ip` command (iproute2)")
    (tmp_path / "stranger.py").write_text(STRANGER)
    (tmp_path / "ssh").write_text(SSH.format(python=sys.executable))
    script = f"{NETWORK}\n{JOBS / 'hosts.sh'} host2,host3 {embedding.config} --out out; ls /run"
    variables = {"HNN_SSH": "sh ssh", "HNN_DEVICE": "cpu"}
    result = family.run([*unshare, "--uts", "sh", "-c", script], cwd=tmp_path, **variables)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
    assert "tmp." not in result.stdout, "a host has kept the key"
    embedding.check(tmp_path / "out")
    assert embedding.report(tmp_path / "out")["hardware"]["cluster"]["workers"] == 2
    found = json.loads((tmp_path / "stranger.json").read_text())
    assert found.pop("address").startswith("tls://10.0.0.1:")
    assert found == {"no certificate": "refused", "no TLS": "refused", "the job's key": "Scheduler"}
    assert not list(tmp_path.glob(".hnn-dist-job*"))


def test_the_kubernetes_manifest_agrees_with_itself_and_the_commands():
    job = yaml.safe_load((JOBS / "kubernetes.yaml").read_text())
    name, cluster = job["metadata"]["name"], job["spec"]["cluster"]["spec"]
    pods = job["spec"]["job"], cluster["worker"], cluster["scheduler"]
    driver, worker, scheduler = (pod["spec"]["containers"][0] for pod in pods)

    config = ROOT / Path(driver["args"][2]).relative_to("/data")
    options = resolve(config, driver["args"][3:])[1]
    assert options["min_workers"] == cluster["worker"]["replicas"]
    main = import_module("distributed.cli.dask_scheduler").main
    flags = main.make_context("scheduler", scheduler["args"][2:]).params
    service = cluster["scheduler"]["service"]
    assert service["selector"]["dask.org/cluster-name"] == name
    assert (flags["protocol"], int(flags["port"])) == ("tls", service["ports"][0]["port"])
    for container in (driver, worker, scheduler):
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert variables["DASK_SCHEDULER_ADDRESS"] == f"tls://{name}-scheduler:{flags['port']}"
        mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        assert Path(variables["DASK_CONFIG"]).parent in mounts
        assert container["image"].startswith("registry.invalid/")
        assert "memory" in container["resources"]["limits"]
    assert worker["resources"]["limits"]["memory"] == worker["resources"]["requests"]["memory"]
