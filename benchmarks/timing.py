"""What every timing needs: a clock, and a row for the table."""

import time
from collections.abc import Callable
from typing import NamedTuple


class Row(NamedTuple):
    """One task, timed for us and for a peer. ``target`` is the least peer/ours ratio wanted.

    ``quality`` says how good the two answers were, so that speed is never bought with accuracy.
    """

    task: str
    ours: float
    peer_name: str
    peer: float
    target: float
    quality: str = ""


def cpu_time(call: Callable[[], object], budget: float = 1.0) -> float:
    """The least CPU time of a warm call, in seconds, from repeats that last about ``budget``."""
    call()
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < 200):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)
