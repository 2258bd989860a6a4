"""Process models and PID tuning: ``python -m benchmarks.accuracy.process [DATA_FOLDER]``."""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import sysident as si
from benchmarks.process_plants import first_order, response

RUNS = 200


def numbers(model: si.Process) -> np.ndarray:
    return np.concatenate([model.gain[0], model.time_constants[0, 0], model.delay[0]])


def clean(seed: int) -> None:
    u = np.random.default_rng(seed).choice([-1.0, 1.0], 500)
    found = numbers(si.process(si.Data(response([2], [10, 1], 3.4, u), u)))
    print(f"2 exp(-3.4s)/(10s + 1), clean: largest error {np.abs(found - [2, 10, 3.4]).max():.1e}")
    tuning = si.control.tune_pid(si.Process(2, 10, delay=3.4), "simc")
    print(
        f"its SIMC setting: Kc {tuning.kp:.4f}, Ti {tuning.standard.ti:.4g}, Ms "
        f"{tuning.margins.max_sensitivity:.3g}, phase margin {tuning.margins.phase_margin:.1f}; "
        "target 0.7353, 10, 1.59, 61.4"
    )


def noisy(seeds: range) -> None:
    reached, covered, times = [], [], []
    for seed in seeds:
        plant, start = first_order(seed), time.process_time()
        model = si.process(si.Data(plant.y, plant.u))
        times.append(time.process_time() - start)
        # Scored from outside: a simulation from rest, over every sample.
        reached.append(np.mean((model.simulate(plant.u)[:, 0] - plant.y) ** 2) <= plant.true_loss)
        errors = [
            model.standard_errors[name].item() for name in ("gain", "time_constants", "delay")
        ]
        covered.append(np.abs(numbers(model) - plant[2:5]) <= 1.96 * np.array(errors))
    print(f"loss no worse than the truth's: {np.mean(reached):.1%} of {len(seeds)}; target 99%")
    print(f"median time at N = 1000: {1e3 * np.median(times):.0f} ms; target under 50")
    print(f"95% intervals cover gain, lag and dead time: {np.mean(covered, axis=0).round(3)}")


def heater(folder: Path) -> None:
    data = si.read(folder / "tclab_step.csv", inputs="Q1", outputs="T1", time="Time")
    found, published = numbers(si.process(data, poles=2)), [0.69537, 141.410, 19.689]
    print(
        f"TCLab step: gain, lags and dead time {found.round(5).tolist()}; published {published}; "
        f"off by {np.abs(found[:3] / published - 1).max():.4%}; target 1%"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds tclab_step.csv")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", si.IdentificationWarning)
    clean(arguments.seed)
    noisy(range(arguments.seed, arguments.seed + RUNS))
    if arguments.folder:
        heater(arguments.folder)


if __name__ == "__main__":
    main()
