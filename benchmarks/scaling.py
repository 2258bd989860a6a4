"""Time and working memory on wide and long records: ``python -m benchmarks.scaling [TASK...]``."""

import argparse
import os
import time
import tracemalloc
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from scipy.signal import lfilter

import sysident as si

TASKS = {
    "arx": lambda data: si.arx(data, na=4, nb=4),
    "armax": lambda data: si.armax(data, na=2, nb=2, nc=2),
    "oe": lambda data: si.oe(data, nb=2, nf=2),
    "bj": lambda data: si.bj(data, nb=2, nc=1, nd=1, nf=2),
    "subspace": lambda data: si.subspace(data, order=2 * channels(data)),
    "state_space": lambda data: si.state_space(data, order=2 * channels(data)),
    "kernel_fir": si.kernel_fir,
    "kernel_arx": si.kernel_arx,
    "identify": si.identify,
    "process": si.process,
    "narx": si.narx,
    "kernel_narx": si.kernel_narx,
    "switched": lambda data: si.switched(data, na=2, nb=2),
}


def channels(data):
    return data.ny if isinstance(data, si.Data) else data[0].ny


def record(n, size=1, smooth=False, feedback=0.0, missing=0.0, seed=7):
    """Each output follows a mix of the inputs through two lags of its own, with 20 dB of noise."""
    rng = np.random.default_rng(seed)
    u, e = rng.normal(size=(2, n, size))
    u = lfilter([1], np.poly([0.9, 0.9, 0.9]), u, axis=0) if smooth else u
    mixed, y = (
        u @ (np.eye(size) + 0.3 * rng.normal(size=(size, size)) * (size > 1)),
        np.zeros((n, size)),
    )
    for i in range(size):
        A, B = np.poly([rng.uniform(0.8, 0.95), rng.uniform(0.3, 0.7)]), np.array([0, 0.1, 0.05])
        closed = A + feedback * B
        y[:, i] = lfilter(B, closed, mixed[:, i])
        y[:, i] += 0.1 * y[:, i].std() * lfilter(A, closed, e[:, i])
    u = u - feedback * y
    y[rng.random(y.shape) < missing] = np.nan
    return si.Data(y=y, u=u)


CASES = {
    "N = 100": lambda: record(100),
    "10,000": lambda: record(10_000),
    "100,000": lambda: record(100_000),
    "1,000,000": lambda: record(1_000_000),
    "10x10, 10,000": lambda: record(10_000, 10),
    "low-pass, 100,000": lambda: record(100_000, smooth=True),
    "closed loop, 10,000": lambda: record(10_000, feedback=1.0),
    "1,000 runs of 50": lambda: [
        whole[k : k + 50] for whole in [record(50_000)] for k in range(0, 50_000, 50)
    ],
    "20% missing, 10,000": lambda: record(10_000, missing=0.2),
    "3x3, 20% missing, 2,000": lambda: record(2000, 3, missing=0.2),
}


def seconds(task, data):
    """The best of three calls, or of as many as start within three seconds."""
    times = []
    while len(times) < 3 and sum(times) < 3:
        start = time.process_time()
        try:
            task(data)
        except si.SysidentError as error:
            return type(error).__name__
        times.append(time.process_time() - start)
    return f"{min(times):.2g}"


def memory(task, data):
    """The peak of the arrays allocated, over the size of the data."""
    tracemalloc.start()
    task(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / (data.y.nbytes + data.u.nbytes):.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--huge", action="store_true", help="add N = 10,000,000")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    records = {name: make() for name, make in CASES.items()}
    records |= {"10,000,000": record(10_000_000)} if arguments.huge else {}
    print(
        f"| Seconds | {' | '.join(records)} | Memory at 1,000,000 |\n"
        + "|---" * (len(records) + 2)
        + "|"
    )
    for name in arguments.tasks:
        seconds(TASKS[name], record(500, missing=0.1))  # load the kernels
        seconds(TASKS[name], record(2000))
        print(f"| `{name}` |", end="")
        for data in records.values():
            print(f" {seconds(TASKS[name], data)} |", end="", flush=True)
        print(f" {memory(TASKS[name], records['1,000,000'])}x |")
