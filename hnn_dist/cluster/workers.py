"""The driver's list of usable workers, kept up to date as they join, leave or hang."""

import logging
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client

from hnn_dist.cluster import devices, internals, worker_setup
from hnn_dist.cluster.devices import Devices, Missing, probe
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.cluster.waiting import await_workers
from hnn_dist.cluster.worker_setup import (
    DiskProbe,
    Process,
    disk_probe,
    version_probe,
    version_problem,
)
from hnn_dist.errors import ClusterError

log = logging.getLogger("hnn_dist")

SAME_SOFTWARE = "Install the same versions everywhere"
SECONDS_TO_TEAR_DOWN = 2

Problems = dict[str, str]
"""What is wrong, by the address of the worker."""


class Workers:
    """The workers of a cluster. The constructor waits for them, checks them and sets them up.

    Attributes
    ----------
    usable : dict of str to Process
        The workers that may be given tasks, by address. The initial ones are sorted by host, as
        the ranks of a collective are, so that rank ``i`` runs on the worker of home ``i``.
    unused : set of str
        All others: those beyond ``max_workers``, those that stalled, and those that joined later
        and failed a check, which is no reason to end a run that is under way.
    devices : Devices
    trusts_nccl : bool
        False once a collective over NCCL has failed although all of its workers were healthy.
    """

    def __init__(self, client: Client, options: ClusterOptions) -> None:
        self._client = client
        self.timeout, self._most = options.timeout, options.max_workers
        self._refused: set[str] = set()
        self._address = client.scheduler.address
        self._job, self._driver = uuid.uuid4().hex, worker_setup.process_name()
        self._prepared: set[str] = set()
        self._overdue: set[str] = set()
        self._paths: set[Path] = set()
        self._empty_since: float | None = None
        self.trusts_nccl = True
        present = self._await_workers(options.min_workers)
        addresses = present[: self._most]
        self.unused = set(present) - set(addresses)
        try:
            # The scheduler unpacks tasks, so it needs the same software too.
            if problem := version_problem(self._run_on_scheduler(version_probe())):
                raise ClusterError(f"the scheduler {problem}. {SAME_SOFTWARE}")
            if problems := list(self._version_problems(addresses).items()):
                (address, problem), *rest = problems
                others = f" ({len(rest)} more workers fail too)" if rest else ""
                raise ClusterError(f"the worker at {address} {problem}{others}. {SAME_SOFTWARE}")
            # Only the workers' hardware counts, not this machine's.
            cards = {} if options.device == "cpu" else self._run(addresses, probe)
            self.devices = devices.decide(cards, options.device) if cards else Devices()
            self.usable = self._set_up(addresses)
        except TimeoutError:
            raise ClusterError(self._no_answer("a worker")) from None
        if not self.usable:
            raise ClusterError(f"the workers of {self._address} left before the work began")
        if self.devices.kind == "cuda":
            worker_setup.hold(self._job, worker_setup.showing_warnings, client)

    def main_memory(self) -> int:
        """Give the bytes that the smallest worker has. Without a limit, they are shared evenly."""
        on_host = Counter(process.host for process in self.usable.values())
        on_machine = Counter(process.machine for process in self.usable.values())
        return min(
            min(
                p.memory_limit or p.host_memory // on_host[p.host],
                p.machine_memory // on_machine[p.machine],
            )
            for p in self.usable.values()
        )

    def cores(self) -> int:
        """Give the cores of the worker that has fewest, if a host's are shared evenly."""
        sharers = Counter(process.host for process in self.usable.values())
        return min(max(p.threads, p.host_cores // sharers[p.host]) for p in self.usable.values())

    def sees(self, path: Path) -> bool:
        """Say whether every worker sees this very file or folder, which must exist, at ``path``.

        After a yes, a worker that joins and does not see it is given no work.
        """
        self.await_any()
        others = [address for address, process in self.usable.items() if not process.is_driver]
        try:
            problems = self._path_problems(others, path)
        except TimeoutError:
            raise ClusterError(self._no_answer(f"a worker that was asked to read {path}")) from None
        if problems:
            log.debug("no shared disk: the worker at %s %s", *next(iter(problems.items())))
        else:
            self._paths.add(path)
        return not problems

    def refresh(self) -> None:
        """Notice who has left, check who has joined, and give up on a cluster that stays empty."""
        present = set(self._present())
        for address in self.usable.keys() - present:
            host = self.usable.pop(address).host
            log.warning("the worker at %s on %s has left; its work will be redone", address, host)
        self._refused &= present
        self._prepared &= present
        vacancies = self._most and self._most - len(self.usable)
        if newcomers := sorted(present - self.usable.keys() - self._refused)[:vacancies]:
            with suppress(TimeoutError):  # they are asked again next time
                self._admit(newcomers)
        self.unused = present - self.usable.keys()
        self._empty_since = None if self.usable else self._empty_since or time.monotonic()
        if self._empty_since and time.monotonic() - self._empty_since > self.timeout:
            raise ClusterError(
                f"every worker has left, and none has joined {self._address} in "
                f"{self.timeout:g} s. Start workers and run the same command again to resume"
            )

    def check_health(self) -> None:
        """During a wait: refresh, remove frozen workers, and reschedule tasks that have none."""
        self.refresh()
        try:
            # Twice running, since all seem silent to a scheduler that has itself been suspended.
            before, self._overdue = self._overdue, self._run_on_scheduler(internals.overdue)
            if frozen := sorted(before & self._overdue & self.usable.keys()):
                self._run_on_scheduler(internals.remove_workers, frozen)
            self._run_on_scheduler(internals.reschedule)
        except OSError as error:
            raise self._lost() from error

    def await_any(self) -> None:
        """Refresh until there is a worker, or it is time to give up."""

        def refreshed() -> dict[str, int]:
            self.refresh()
            return {address: process.threads for address, process in self.usable.items()}

        await_workers(self._client, refreshed, 1)

    def silent(self, addresses: Iterable[str], patience: float) -> set[str]:
        """Give the workers that the scheduler has not heard from for so many seconds."""
        try:
            seconds = self._run_on_scheduler(internals.heartbeats)
        except OSError as error:
            raise self._lost() from error
        others = [a for a in addresses if a in self.usable and not self.usable[a].is_driver]
        return {address for address in others if seconds.get(address, 0) > patience}

    def exclude(self, addresses: Iterable[str], problem: str) -> None:
        """Give some workers no more work."""
        for address in addresses:
            if self.usable.pop(address, None):
                log.warning("not using the worker at %s, which %s", address, problem)
                self._refused.add(address)
                self.unused.add(address)

    def close(self) -> None:
        """Restore the workers' settings."""
        worker_setup.release(self._job)
        if self._client.status == "running":
            with suppress(OSError):
                self._run(
                    self._prepared, worker_setup.tear_down, self._job, timeout=SECONDS_TO_TEAR_DOWN
                )

    def require_scheduler(self) -> None:
        """Raise if the connection has broken: the scheduler has then forgotten our blocks."""
        if self._client.status != "running":
            raise self._lost()

    def _present(self) -> dict[str, int]:
        self.require_scheduler()
        try:
            return self._client.nthreads(callback_timeout=self.timeout)
        except OSError as error:
            raise self._lost() from error

    def _await_workers(self, wanted: int) -> list[str]:
        present = await_workers(self._client, self._present, wanted, self.timeout)
        if len(present) < wanted:
            count = f"only {len(present)} of {wanted} workers" if present else "no workers"
            loopback = "://127." in self._address
            unreachable = " Other hosts cannot reach that address." if loopback else ""
            raise ClusterError(
                f"the scheduler at {self._address} has {count} after {self.timeout:g} s."
                f"{unreachable} Start workers with `dask worker`, or raise --timeout"
            )
        return present

    def _admit(self, addresses: list[str]) -> None:
        problems = self._version_problems(addresses)
        # The other checks can only run where this package is installed.
        able = [address for address in addresses if address not in problems]
        for path in filter(Path.exists, self._paths):
            problems |= self._path_problems(able, path)
        if self.devices.kind == "cuda":
            cards = self._run(able, probe).items()
            problems |= {a: f"has no GPU: {c.reason}" for a, c in cards if isinstance(c, Missing)}
            self.devices.places.update({a: c.place for a, c in cards if a not in problems})
        for address, problem in problems.items():
            log.warning("not using the worker at %s, which %s", address, problem)
        self._refused |= problems.keys()
        for address, process in self._set_up([a for a in able if a not in problems]).items():
            log.info("a worker has joined at %s on %s", address, process.host)
            self.usable[address] = process

    def _set_up(self, addresses: list[str]) -> dict[str, Process]:
        self._prepared.update(addresses)
        arguments = self._job, self._driver, self.devices.kind
        processes = self._run(addresses, worker_setup.set_up, *arguments)
        return dict(sorted(processes.items(), key=lambda entry: entry[1].host))

    def _version_problems(self, addresses: list[str]) -> Problems:
        answers = self._run(addresses, version_probe()).items()
        return {a: problem for a, found in answers if (problem := version_problem(found))}

    def _path_problems(self, addresses: list[str], path: Path) -> Problems:
        if not addresses:
            return {}
        with disk_probe(path) as shared:
            answers = self._run(addresses, DiskProbe.problem, shared)
        return {address: problem for address, problem in answers.items() if problem}

    def _run(
        self, addresses: Iterable[str], function: Callable, *args: Any, timeout: float | None = None
    ) -> dict[str, Any]:
        """Run ``function`` on workers, outside their queues. One that has left gives no answer."""
        answers = self._client.run(
            function,
            *args,
            workers=list(addresses),
            on_error="return",
            callback_timeout=timeout or self.timeout,
        )
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {address: a for address, a in sorted(answers.items()) if not isinstance(a, OSError)}

    def _run_on_scheduler(self, function: Callable, *args: Any) -> Any:
        """Run ``function`` on the scheduler. Dask's own call has no time limit."""

        async def call() -> Any:
            return await self._client.run_on_scheduler(function, *args)

        return self._client.sync(call, callback_timeout=self.timeout)

    def _no_answer(self, who: str) -> str:
        return f"{who} did not answer in {self.timeout:g} s. Restart it, or raise --timeout"

    def _lost(self) -> ClusterError:
        return ClusterError(
            f"lost the scheduler at {self._address}. Start it and run the same command to resume"
        )
