"""The command: which stages run, for how long, and what they print."""

import logging
import secrets
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from hnn_dist.bench.gpu import checks, speed
from hnn_dist.bench.gpu.stages import FAILED, Setup, attempt, run_apart, run_here, skip
from hnn_dist.bench.results import Row, publish, require_writable
from hnn_dist.cluster.devices import Missing, count_gpus, probe
from hnn_dist.errors import ClusterError, InputError
from hnn_dist.options import POSITIVE, Range, option

log = logging.getLogger("hnn_dist")

SIZES = {"cuda": (100_000, 500_000, 1_000_000), "cpu": (400,)}
_LEAST_SHARE = 0.01


def _card(setup: Setup) -> Iterator[Row]:
    def describe() -> Row:
        found = probe()
        if isinstance(found, Missing):
            raise ClusterError(found.reason)
        return {
            "name": found.name,
            "compute capability": setup.xp.cuda.Device().compute_capability,
            "free memory, GB": found.free_memory / 1e9,
            "CuPy": setup.xp.__version__,
        }

    yield attempt({}, describe) if setup.device == "cuda" else skip("a rehearsal on the CPU")


# name: (title, stage, the largest share of the time that it may take). The shares add up to more
# than 1, since most stages end early; the stages that matter most come first.
STAGES = {
    "card": ("The GPU", _card, 0.1),
    "kernels": ("Kernels: largest errors against float64", checks.kernels, 0.25),
    "ceiling": ("The matrix-product ceiling", speed.ceiling, 0.05),
    "job": ("The whole job, seconds by stage", speed.whole_job, 0.45),
    "sizes": ("HNN and the top 10 alone, seconds by stage", speed.solves, 0.3),
    "peers": ("One iteration beside the peers", speed.peers, 0.15),
    "workers": ("Solvers against float64", checks.solvers, 0.2),
    "shapes": ("Tile shapes", speed.tile_shapes, 0.15),
    "svd": ("Sparse products and Lanczos", speed.decomposition, 0.12),
    "solvers": ("HNN's solvers", speed.other_solvers, 0.15),
}


@dataclass(frozen=True, kw_only=True)
class GpuCommand:
    """Check every GPU path against float64, and time it beside its peers.

    The data is random and made on the spot. A stage that fails does not stop the others, but the
    command then ends with an error, after it has written its results.

    Example:
        hnn-dist bench gpu --out results
    """

    out: Path = option(Path("results"), help="The folder for gpu.json.")
    device: Literal["auto", "cpu", "cuda"] = option(
        "auto", help="With cpu, or auto and no GPU, the stages are rehearsed at a toy size."
    )
    size: tuple[int, ...] = option(
        (),
        within=Range("at least 100", lambda value: value >= 100),
        help="Words a side; repeat for several. Default: 100,000, 500,000 and 1,000,000.",
    )
    dimension: int = option(300, within=POSITIVE, help="The length of the vectors.")
    stage: tuple[str, ...] = option((), help=f"Run only these: {', '.join(STAGES)}.")
    minutes: float = option(7.5, within=POSITIVE, help="The time limit on a GPU.")

    def run(self) -> None:
        require_writable(self, "gpu")
        if unknown := set(self.stage) - set(STAGES):
            raise InputError(f"--stage must be one of {', '.join(STAGES)}, not {min(unknown)}")
        device = _choose_device(self.device)
        sizes = tuple(sorted(self.size or SIZES[device]))
        with TemporaryDirectory() as scratch:  # here, since a stage may be killed
            self._run_stages(Setup(device, sizes, self.dimension, secrets.randbits(32), scratch))

    def _run_stages(self, setup: Setup) -> None:
        names = [name for name in STAGES if name in (self.stage or STAGES)]
        allowed, started = 60 * self.minutes, time.monotonic()
        scale = allowed / min(1.0, sum(STAGES[name][2] for name in names))

        tables, seconds = {}, {}
        for name in names:
            title, stage, share = STAGES[name]
            log.info("stage %s", name)
            began = time.monotonic()
            limit = min(share * scale, started + allowed - began)
            if setup.device == "cpu":
                rows = list(run_here(stage, setup))
            elif limit < _LEAST_SHARE * allowed:
                rows = [skip(f"no time was left; run it alone with --stage {name}")]
            else:
                rows = list(run_apart(stage, setup, limit))
            tables[title], seconds[name] = _with_status_last(rows), time.monotonic() - began

        publish(self.out, "gpu", tables, setup=asdict(setup), seconds=seconds)
        failed = [
            t for t, rows in tables.items() if any(r["status"].startswith(FAILED) for r in rows)
        ]
        if failed:
            raise ClusterError(f"there are failures under: {'; '.join(failed)}")


def _choose_device(requested: str) -> str:
    if requested == "cpu":
        return "cpu"
    found = count_gpus()
    if not isinstance(found, Missing):
        return "cuda"
    if requested == "cuda":
        raise InputError(f"--device cuda: {found.reason}")
    log.warning("%s, so this is a rehearsal on the CPU: its timings are not a GPU's", found.reason)
    return "cpu"


def _with_status_last(rows: list[Row]) -> list[Row]:
    names = dict.fromkeys(name for row in rows for name in row if name != "status")
    return [{name: row.get(name) for name in (*names, "status")} for row in rows]
