"""A conveyor drive that runs empty, loaded or with a slipping belt. Nobody logged which.

The data are simulated. Run as ``python examples/switching_plant.py [OUTPUT_FOLDER]``.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import sysident as si

DT, SAMPLES = 0.1, 1500
# For each condition: the time constant in s, and the gain in m/s per V.
CONDITIONS = {"empty": (0.3, 0.20), "loaded": (1.2, 0.17), "slipping": (0.5, 0.10)}


def shift_log(seed: int) -> tuple[si.Data, np.ndarray]:
    """A simulated log, and the condition at each sample, which the estimator never sees."""
    rng = np.random.default_rng(seed)
    condition = np.repeat(rng.permutation(np.arange(12) % 3), SAMPLES // 12)
    volts = np.repeat(rng.uniform(4, 10, SAMPLES // 5), 5)
    lag, gain = np.array(list(CONDITIONS.values()))[condition].T
    pole, speed = np.exp(-DT / lag), np.ones(SAMPLES)
    for t in range(1, SAMPLES):
        speed[t] = pole[t] * speed[t - 1] + (1 - pole[t]) * gain[t] * volts[t - 1]
        speed[t] += 0.008 * rng.normal()
    names = {"outputs": "speed", "inputs": "drive", "units": {"speed": "m/s", "drive": "V"}}
    return si.Data(y=speed, u=volts, dt=DT, **names), condition


def main(folder: Path) -> None:
    (train, _), (test, truth) = shift_log(0), shift_log(1)
    model = si.switched(train, na=1, nb=1)
    print(model)

    labels = model.classify(test)
    tracker = si.recursive.ModeTracker(model)
    live = np.array([tracker.update(y, u) for y, u in zip(test.y, test.u, strict=True)])
    # Modes are numbered as they first appear, so match each to the condition that it covers.
    meaning = np.array([np.bincount(truth[labels == k]).argmax() for k in range(len(model.modes))])
    print("\nOn a new simulated shift:")
    print("  the modes are", ", ".join(list(CONDITIONS)[k] for k in meaning))
    print(f"  wrong labels: {np.mean(meaning[labels] != truth):.1%} afterwards, ", end="")
    print(f"{np.mean(meaning[live] != truth):.1%} live")
    for name, speed in (
        ("one ARX model", si.arx(train, na=1, nb=1).simulate(test, initial="estimate")),
        ("the modes found", model.simulate(test, modes=labels, initial="estimate")),
    ):
        print(f"  simulation error with {name}: {np.sqrt(np.mean((speed - test.y) ** 2)):.3f} m/s")

    figure, axes = plt.subplot_mosaic("aa;bb;cd", figsize=(8, 6.5), layout="constrained")
    si.plot.modes(model, test, ax=[axes["a"], axes["b"]])
    si.plot.orders(model, ax=axes["c"])
    si.plot.step(model, ax=axes["d"])
    figure.suptitle("A conveyor in three unlogged conditions (simulated)")
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / "switching_plant.png", dpi=80)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
