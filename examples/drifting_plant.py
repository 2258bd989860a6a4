"""A heater that loses two thirds of its power, under a fixed law and under a self-tuner.

All data are simulated. Run it as ``python examples/drifting_plant.py [OUTPUT_FOLDER]``.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import sysident as si

DT, STEPS = 5.0, 2400
HEALTH = np.interp(np.arange(STEPS), [500, 1500], [1.0, 1 / 3])
DRIVE = {"u0": 20.0, "u_limits": (0.0, 100.0)}


def heater(x, u, t):
    """The element, and the water that it warms, one sample later."""
    element, water = x
    power = 1.5 * HEALTH[round(t / DT)] * u[0]
    return [0.7 * element + 0.3 * power, 0.92 * water + 0.08 * (20 + element)]


def close_the_loop(controller):
    reference = np.where(np.arange(STEPS) % 160 < 80, 48.0, 52.0)
    return si.control.simulate(
        heater, controller, reference, dt=DT, initial=[30, 50], output=lambda x: x[1], noise=0.01
    )


def main(folder):
    # The fixed law is the self-tuner's own design for the new heater, with learning turned off.
    new = {"theta0": [-1.62, 0.644, 0.036], "p0": 0.0}
    runs = {
        name: close_the_loop(si.control.SelfTuner(estimator, poles=[0.8, 0.7], **DRIVE))
        for name, estimator in {
            "fixed": si.recursive.ARX(2, 1, 2, dt=DT, **new),
            "self-tuning": si.recursive.ARX(2, 1, 2, dt=DT, forgetting=0.99),
        }.items()
    }
    for name, run in runs.items():
        early, late = (np.abs(run.error[span]).mean() for span in (np.s_[160:480], np.s_[-320:]))
        print(f"{name}: mean error {early:.2f} °C when new, {late:.2f} °C when worn")

    # The same drift, found afterwards in the log of the fixed loop. With no power the water is at
    # 20 °C; saying so, in place of estimating an offset, lets even a steady loop show the gain.
    log, monitor = runs["fixed"].data, si.recursive.ARX(2, 1, 2, forgetting=0.99, offset=False)
    a1, a2, b = monitor.run(log.y - 20, log.u, thetas=True).thetas.T
    gain = b / (1 + a1 + a2)
    print(f"gain from the log: {gain[480]:.2f} when new (true 1.50), {gain[-1]:.2f} (true 0.50)")

    figure, axes = plt.subplots(3, 1, figsize=(8, 6), sharex=True, layout="constrained")
    si.plot.closed_loop(runs, ax=axes[:2])
    si.plot.tracks(gain, names=["estimated"], truth=1.5 * HEALTH, dt=DT, ax=axes[2])
    for panel, label in zip(axes, ("Temp (°C)", "Power (%)", "Gain (°C/%)"), strict=True):
        panel.set(xlabel=None, ylabel=label)
    axes[2].set(xlabel="Time (s)", ylim=(0, 2))
    figure.suptitle("A heater that wears out (simulated)")
    figure.savefig(folder / "drifting_plant.png", dpi=80)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
