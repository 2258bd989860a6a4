"""Simulated logs of a fleet of tanks, some of them broken."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

import sysident as si

COLUMNS = {"inputs": "valve", "outputs": "level", "time": "time"}


def write_logs(folder: Path, count: int, *, rows: int = 1000, broken: int = 0) -> list[Path]:
    """Two lags and a dead time each. The broken ones, spread evenly, have a torn row."""
    folder.mkdir(parents=True, exist_ok=True)
    torn = {(2 * k + 1) * count // (2 * broken) for k in range(broken)}
    paths = [folder / f"tank{number:04}.csv" for number in range(count)]
    for number, path in enumerate(paths):
        rng = np.random.default_rng(number)
        den = np.poly(rng.uniform([0.8, 0.3], [0.95, 0.7]))
        num = np.append(np.zeros(rng.integers(1, 6)), rng.uniform(0.5, 3) * den.sum())
        u = si.signals.prbs(rows, hold=5, limits=(40, 60), seed=number)
        y = lfilter(num, den, u - 50)
        y += 80 + 0.1 * y.std() * rng.normal(size=rows)
        lines = [f"{t},{u[t]:g},{y[t]:.4f}" for t in range(rows)]
        if number in torn:
            lines[rows // 2] = lines[rows // 2].rpartition(",")[0]
        path.write_text("\n".join(["time,valve,level", *lines, ""]))
    return paths
