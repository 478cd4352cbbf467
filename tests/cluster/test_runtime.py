import operator
import os
import time
from collections import Counter
from contextlib import contextmanager
from typing import ClassVar

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from hnn_dist import progress
from hnn_dist.cluster.connect import connect
from hnn_dist.cluster.placement import Replicas
from hnn_dist.cluster.runtime import FAN_IN
from hnn_dist.cluster.settings import ClusterOptions
from hnn_dist.errors import InputError


@pytest.fixture(params=["runtime", pytest.param("three_workers", marks=pytest.mark.slow)])
def either(request):
    return request.getfixturevalue(request.param)


def blas_threads():
    return {library["num_threads"] for library in threadpool_info()}


def test_a_large_shared_vector_reaches_every_task(either):
    vector = np.arange(1_500_000, dtype=np.float64)  # over Dask's limits of 100 kB and 10 MB
    parts = either.map(lambda i, v: v[i::3].sum(), range(3), either.share(vector))
    assert either.reduce(operator.add, parts) == vector.sum()


def test_remotes_are_found_inside_lists_but_not_inside_shared_values(either):
    one, two = either.map(int, "12")
    assert either.gather(either.starmap(sum, [([one, two],), ([two],)], 10)) == [13, 12]
    lookalike = (len, one.key)
    assert either.gather([either.share(lookalike)]) == [lookalike]


@pytest.mark.parametrize("count", [1, FAN_IN, FAN_IN + 1, FAN_IN**2 + 3])
def test_a_reduction_keeps_its_order_whatever_finishes_first(either, count):
    def late_if_first(i):
        time.sleep(0.05 * (i == 0))
        return [i]

    parts = either.map(late_if_first, range(count))
    assert either.reduce(operator.add, parts) == list(range(count))


@pytest.mark.slow
def test_the_driver_merges_only_the_top_of_the_tree(three_workers):
    def merge(a, b):
        return [*a, *b, os.getpid()]

    mergers = three_workers.reduce(merge, three_workers.map(list, [()] * 64))
    assert len(mergers) == 63
    assert mergers.count(os.getpid()) == FAN_IN - 1


class Counted:
    alive: ClassVar[set] = set()
    most = 0

    def __init__(self, *ignored):
        time.sleep(0.02)
        Counted.alive.add(id(self))
        Counted.most = max(Counted.most, len(Counted.alive))

    def __del__(self):
        Counted.alive.discard(id(self))


def test_a_reduction_frees_its_leaves_and_shows_their_progress(runtime):
    steps = []

    @contextmanager
    def display(label, total):
        yield steps.append

    with progress.shown_by(display):
        leaves = runtime.map(Counted, range(128))
        runtime.reduce(lambda a, b: a, leaves, "pass")
    assert Counted.most < 100
    assert sum(steps) == 128
    assert np.count_nonzero(steps) > 2


def test_a_stream_is_ordered_and_runs_little_ahead(runtime, tmp_path):
    def mark(i):
        (tmp_path / str(i)).touch()
        return i

    stream = runtime.stream(mark, range(30))
    assert next(stream) == 0
    time.sleep(0.1)
    assert len(list(tmp_path.iterdir())) <= 2 * runtime.slots + 1
    assert list(stream) == list(range(1, 30))


@pytest.mark.parametrize("how", ["gather", "wait"])
def test_a_tasks_error_reaches_the_driver_as_itself(either, how, capfd):
    def refuse(i):
        raise InputError("row 3 is bad")

    with pytest.raises(InputError, match="row 3 is bad"):
        getattr(either, how)(either.map(refuse, range(2)))
    assert not capfd.readouterr().err


@pytest.mark.slow
def test_a_home_stays_on_one_worker(three_workers):
    pids = three_workers.gather(three_workers.map(lambda i: os.getpid(), range(6)))
    assert len(set(pids)) == 3
    assert pids[:3] == pids[3:]


def test_a_task_has_one_blas_thread_and_the_driver_keeps_its_own(either):
    def later():
        time.sleep(0.1)
        # The peers of other tests load OpenMP, whose limit is a thread's own. No task uses it.
        pools = (each for each in threadpool_info() if "openmp" not in each.values())
        return {pool["num_threads"] for pool in pools}

    before = blas_threads()
    assert either.gather([either.submit(later)]) == [{1}]
    assert blas_threads() == before


@pytest.mark.parametrize("workers", [None, pytest.param(1, marks=pytest.mark.slow)])
def test_an_own_cluster_is_on_loopback_and_leaves_no_trace(workers, capfd):
    def listening(processes):
        sockets = (each for process in processes for each in process.net_connections())
        return {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}

    me, environment = psutil.Process(), dict(os.environ)
    children, ports = set(me.children()), listening([me])
    with connect(ClusterOptions(workers=workers, device="cpu")) as runtime:
        started = [c for c in set(me.children()) - children if "tracker" not in c.cmdline()[-1]]
        assert len(started) == (workers or 0)
        assert {address.ip for address in listening([me, *started]) - ports} == {"127.0.0.1"}
        assert dict(os.environ) == environment
        if workers:
            unwanted = runtime.submit(time.sleep, 600)  # noqa: F841
    assert not any(process.is_running() for process in started)
    assert listening([me]) == ports
    assert not capfd.readouterr().err


def test_a_shared_value_reaches_many_workers_through_relays(runtime):
    homes = []

    def start(function, args, home):
        homes.append(home)
        return runtime.submit(function, *args)

    relays, shared, other = Replicas(64, start, str), runtime.share("bias"), runtime.share("other")
    relays.add_broadcast(shared)
    copies, others = zip(*(relays.nearest([shared, other], i) for i in range(128)), strict=True)
    assert homes == list(range(0, 64, 8))
    assert set(Counter(copy.key for copy in copies).values()) == {16}
    assert set(runtime.gather(copies)) == {"bias"}
    assert set(others) == {other}


@pytest.mark.slow
def test_a_narrowed_runtime_leaves_the_other_workers_idle(three_workers):
    two = three_workers.narrowed(2)
    tasks = [*two.map(lambda i: os.getpid(), range(6)), *(two.submit(os.getpid) for _ in range(6))]
    assert (two.workers, len(set(two.gather(tasks)))) == (2, 2)


@pytest.mark.slow
def test_each_task_takes_the_copy_that_its_own_worker_made(three_workers):
    copies = three_workers.on_each(os.getpid, list)
    three_workers.wait([copies])
    pairs = three_workers.gather(
        three_workers.map(lambda _, made: (made, os.getpid()), range(6), copies)
    )
    assert all(made == used for made, used in pairs)
    assert len(set(pairs)) == 3
