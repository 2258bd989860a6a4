"""The adaptive controllers' time a step, against a budget: there is no peer to run."""

import copy
from collections.abc import Iterator

import numpy as np

import sysident as si
from benchmarks.adaptive_plants import PLANTS, run_loop, square_wave
from benchmarks.timing import Row, cpu_time


def _step_time(controller: si.control.Controller, plant: str) -> tuple[float, str]:
    """Replay a closed-loop run, so that the plant's own time is left out."""
    r = square_wave(4000, 40)
    noise = 0.001 * np.random.default_rng(0).standard_normal(len(r))
    copies = [copy.deepcopy(controller) for _ in range(201)]
    loop = run_loop(controller, *PLANTS[plant], r, noise=noise)
    samples = list(zip(r.tolist(), (loop.y + noise).tolist(), strict=True))

    def replay() -> None:
        step = copies.pop().step
        for target, y in samples:
            u = step(target, y)
        assert u[0] == loop.u[-1], "the replay left the recorded run"

    share = np.mean([status == "ok" for status in loop.status])
    return cpu_time(replay) / len(r), f"status ok in {share:.0%} of the steps"


def rows() -> Iterator[Row]:
    reference, arx = si.TransferFunction([0.3], [1, 0.3]), si.recursive.ARX
    for rule in ("lyapunov", "mit"):
        time, quality = _step_time(
            si.control.MRAC(reference, dt=1, rule=rule, gain=0.05), "first order"
        )
        yield Row(f"MRAC step, {rule}", time, "budget", 5e-6, 1, quality)
    tuners = {
        "default (linear-quadratic, order 4)": si.control.SelfTuner(),
        "pole placement, order 2": si.control.SelfTuner(arx(2, 2), poles=[0.6, 0.7]),
        "direct, order 2": si.control.SelfTuner(arx(2, 2), poles=[0.6, 0.7], direct=True),
    }
    for name, tuner in tuners.items():
        time, quality = _step_time(tuner, "resonant")
        yield Row(f"SelfTuner step, {name}", time, "budget", 30e-6, 1, quality)
