"""Run the ranks of a collective on threads, with no cluster."""

from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from queue import SimpleQueue

from hnn_dist.cluster.communicator import Communicator, HostTransport


def run_on_threads(
    function, size, arguments=lambda rank, size: (), on_event=lambda rank, event: None, device="cpu"
):
    """Like ``Runtime.run_collective``, on threads. Each rank's own thread calls ``on_event``."""
    inboxes = [{sender: SimpleQueue() for sender in range(size)} for _ in range(size)]

    def communicator(rank):
        transport = HostTransport(lambda to, array: inboxes[to][rank].put(array), inboxes[rank])
        return Communicator(rank, size, transport, on_event, device=device)

    ranks = [communicator(rank) for rank in range(size)]
    with ThreadPoolExecutor(size) as pool:
        try:
            runs = [pool.submit(function, comm, *arguments(comm.rank, size)) for comm in ranks]
            done = wait(runs, return_when=FIRST_EXCEPTION).done
            return [run.result() for run in runs if run in done]
        finally:
            for comm in ranks:
                comm.aborted.set()
