"""Time a fleet on one and on two Dask workers: ``python -m benchmarks.fleet_scaling [--logs N]``.

Times are by the wall clock, so run it on an idle computer. The clusters are started, and their
kernels loaded, before the clock starts.
"""

import argparse
import os
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import sysident as si
from benchmarks.fleet_plants import COLUMNS, write_logs

TARGET = 1.6


def fingerprints(outcomes: list) -> list:
    return [
        np.append(one.parameter_vector, one.delay).tolist()
        if isinstance(one, si.Model)
        else str(one)
        for one in outcomes
    ]


def warm_up(path: Path) -> None:
    si.identify_many([path], read_options=COLUMNS)


def on_dask(logs: list[Path], workers: int, *, kill: bool = False) -> tuple[float, list]:
    local = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(n_workers=workers, **local) as cluster, Client(cluster) as client:
        client.run(warm_up, logs[0])
        victim = next(iter(client.run(os.getpid).values()))

        def progress(done: int, total: int) -> None:
            if kill and done == total // 2:
                os.kill(victim, 9)

        start = time.perf_counter()
        outcomes = si.identify_many(logs, client, read_options=COLUMNS, progress=progress)
        return time.perf_counter() - start, fingerprints(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=1000)
    count = parser.parse_args().logs
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        logs = write_logs(Path(folder), count, broken=max(count // 100, 1))
        warm_up(logs[0])
        start = time.perf_counter()
        serial = fingerprints(si.identify_many(logs, read_options=COLUMNS))
        failed = sum(isinstance(one, str) for one in serial)
        print(f"serial: {time.perf_counter() - start:.1f} s; {failed} of {count} logs failed")
        times = []
        for workers, kill in ((1, False), (2, False), (2, True)):
            seconds, found = on_dask(logs, workers, kill=kill)
            same = sum(one == other for one, other in zip(found, serial, strict=True))
            name = f"Dask, workers={workers}" + ", one killed midway" * kill
            print(f"{name}: {seconds:.1f} s; {same} of {count} equal the serial run's", flush=True)
            times.append(seconds)
    print(f"two workers against one: {times[0] / times[1]:.2f}x (target {TARGET}x)")


if __name__ == "__main__":
    main()
