"""Run jobs on an executor or on local processes, and yield each outcome as it arrives."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Mapping
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)

from sysident.errors import SysidentError
from sysident.fleet.jobs import Job, Outcome, run

Arrivals = Generator[tuple[int, Outcome]]
_IN_FLIGHT = 1024  # enough for a large cluster, without sending it all the data at once


def in_this_process(jobs: Mapping[int, Job]) -> Arrivals:
    """One job after another."""
    for index, job in jobs.items():
        yield index, run(job)


def on_executor(jobs: Mapping[int, Job], executor: Executor) -> Arrivals:
    """On the caller's executor. If that breaks, each unfinished job gets its error."""
    waiting = deque(jobs)
    yield from _arrivals(jobs, waiting, executor, _IN_FLIGHT)
    for index in waiting:
        yield index, BrokenExecutor("the executor broke before this log was sent to it")


def on_processes(jobs: Mapping[int, Job], workers: int) -> Arrivals:
    """On a pool that is started again whenever a worker dies.

    The jobs that were under way then run again one at a time, so that only a log that ends its
    own process fails.
    """
    waiting, suspects = deque(jobs), deque[int]()
    while waiting or suspects:
        alone = bool(suspects)
        with _pool(1 if alone else min(workers, len(waiting))) as pool:
            queue, window = (suspects, 1) if alone else (waiting, 2 * workers)
            for index, outcome in _arrivals(jobs, queue, pool, window):
                if not isinstance(outcome, BrokenExecutor):
                    yield index, outcome
                elif alone:
                    yield index, SysidentError("its process ended twice, perhaps out of memory")
                else:
                    suspects.append(index)


def _arrivals(
    jobs: Mapping[int, Job], waiting: deque[int], executor: Executor, window: int
) -> Arrivals:
    """Take jobs from ``waiting`` until it is empty or the executor breaks."""
    flying: dict[Future[Outcome], int] = {}
    broken = False
    try:
        while True:
            while waiting and not broken and len(flying) < window:
                try:
                    flying[executor.submit(run, jobs[waiting[0]])] = waiting[0]
                    waiting.popleft()
                except BrokenExecutor:
                    broken = True
                except Exception as error:  # as from a closed Dask client; earlier results stand
                    yield waiting.popleft(), error
            if not flying:
                return
            for future in wait(flying, return_when=FIRST_COMPLETED).done:
                try:
                    outcome = future.result()
                except CancelledError:  # which has no message
                    outcome = CancelledError("the executor was closed, or lost its scheduler")
                except Exception as error:  # the executor's own failures
                    outcome = error
                yield flying.pop(future), outcome
    finally:
        for future in flying:
            future.cancel()


def _pool(workers: int) -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _serve_parent)
    try:
        pool.submit(int).result()
    except BrokenExecutor:
        raise SysidentError(
            "the worker processes cannot start; a script must call identify_many(workers=...) "
            'under `if __name__ == "__main__":`'
        ) from None
    return pool


def _serve_parent() -> None:
    """End at once and quietly on Ctrl-C, and never outlive the process that wants the results."""

    def watch() -> None:
        if (parent := multiprocessing.parent_process()) is not None:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=watch, daemon=True).start()
