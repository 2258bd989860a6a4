"""Reading a clean CSV of a million rows, beside `pandas.read_csv`."""

import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sysident as si
from benchmarks.timing import Row, cpu_time

ROWS = 1_000_000


def peak_memory(call: Callable[[], object]) -> float:
    """In MB, of what Python and NumPy allocate. The buffers of pandas' parser are not seen."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def rows() -> Iterator[Row]:
    signals = np.random.default_rng(0).normal(50, 10, size=(ROWS, 3)).round(4)
    frame = pd.DataFrame(signals, columns=["Q1", "T1", "T2"])
    clocks = {
        "numeric times": (np.arange(ROWS) / 10, {}),
        "ISO dates": (
            pd.date_range("2024-01-01", periods=ROWS, freq="s"),
            {"parse_dates": ["Time"]},
        ),
    }
    for name, (times, options) in clocks.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "log.csv"
            frame.assign(Time=times)[["Time", *frame]].to_csv(path, index=False)
            ours = partial(si.read, path, inputs="Q1", outputs=["T1", "T2"], time="Time")
            peer = partial(pd.read_csv, path, **options)
            error = np.abs(ours().y - peer()[["T1", "T2"]].to_numpy()).max()
            quality = (
                f"values differ by {error:g}; peak memory {peak_memory(ours):.0f} MB against "
                f"{peak_memory(peer):.0f} MB"
            )
            task = f"Reading a CSV of 1e6 rows, {name}"
            yield Row(task, cpu_time(ours, 2), "pandas.read_csv", cpu_time(peer, 2), 0.25, quality)
