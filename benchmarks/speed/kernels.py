"""Kernel FIR beside impulseest, and the process fit and the PID step beside their budgets."""

from collections.abc import Iterator

import numpy as np

import sysident as si
from benchmarks.kernel_plants import response_fit
from benchmarks.linear_plants import order30_system
from benchmarks.process_plants import first_order
from benchmarks.timing import Row, cpu_time


def kernel_fir() -> Row:
    from impulseest import impulseest

    ours, peer, fits = [], [], []
    for seed in range(8):
        u, y, g = order30_system(seed)

        def fit(u: np.ndarray = u, y: np.ndarray = y) -> np.ndarray:
            return si.kernel_fir(si.Data(y, u), nb=100).B

        def peer_fit(u: np.ndarray = u, y: np.ndarray = y) -> np.ndarray:
            return np.ravel(impulseest(u, y, n=101, RegularizationKernel="TC"))

        ours.append(cpu_time(fit, 0.05))
        peer.append(cpu_time(peer_fit, 0.0))
        fits.append([response_fit(call(), g) for call in (fit, peer_fit)])
    quality = "mean fit {:.1f} against {:.1f}".format(*np.mean(fits, axis=0))
    task = "TC-kernel FIR, 100 taps, N = 500"
    return Row(task, float(np.median(ours)), "impulseest", float(np.median(peer)), 50, quality)


def process_fit() -> Row:
    records = [si.Data(plant.y, plant.u) for plant in map(first_order, range(15))]
    times = [cpu_time(lambda data=data: si.process(data), 0.0) for data in records]
    return Row("Process fit, N = 1e3", float(np.median(times)), "budget", 0.05, 1)


def pid_step() -> Row:
    pid = si.control.PID(1.0, 0.1, 0.5, u_limits=(-1, 1))
    measurements = np.random.default_rng(0).normal(size=10_000).tolist()

    def run() -> None:
        for y in measurements:
            pid.step(0.1, y)

    return Row("PID step", cpu_time(run) / len(measurements), "budget", 5e-6, 1)


def rows() -> Iterator[Row]:
    yield kernel_fir()
    yield process_fit()
    yield pid_step()
