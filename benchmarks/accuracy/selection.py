"""How often `identify` finds the true order and the true dead times."""

import argparse
import time
import warnings

import numpy as np
from scipy.signal import lfilter

import sysident as si
from benchmarks.linear_plants import random_monic


def noisy(rng, clean):
    return clean + 0.1 * clean.std() * rng.normal(size=len(clean))


def orders(seed, runs):
    """Random plants as they come, and those whose weakest state holds 3% of the strongest's."""
    found = []
    for run in range(runs):
        rng, order = np.random.default_rng([seed, run]), 1 + run % 4
        plant = si.Polynomial(A=random_monic(rng, order, 0.95), B=np.r_[0, rng.normal(size=order)])
        u, g = rng.normal(size=1000), plant.impulse_response(200)[1:, 0, 0]
        values = np.linalg.svd(g[np.add.outer(np.arange(100), np.arange(100))], compute_uv=False)
        start = time.process_time()
        model = si.identify(si.Data(y=noisy(rng, plant.simulate(u)[:, 0]), u=u))
        found.append(
            [model.order - order, values[order - 1] > 0.03 * values[0], time.process_time() - start]
        )
    excess, clear, seconds = np.transpose(found)
    print(
        f"true order in {np.mean(excess == 0):.0%} of {runs} (target 80%), "
        f"too high in {np.mean(excess > 0):.0%}"
    )
    print(
        f"  in {np.mean(excess[clear > 0] == 0):.0%} of the {clear.sum():.0f} "
        f"without a near-cancellation; median {np.median(seconds):.2f} s"
    )


def dead_times(seed, runs):
    for hold in (1, 10):
        errors, seconds = [], []
        for run in range(runs):
            rng, inputs = np.random.default_rng([seed, run, hold]), 2 + run % 2
            u = np.repeat(rng.choice([-1.0, 1.0], (1000 // hold, inputs)), hold, axis=0)
            delays, clean = rng.integers(0, 51, inputs), np.zeros(1000)
            for signal, delay in zip(u.T, delays, strict=True):
                A = np.poly(np.exp(-1 / rng.uniform(2, 15, rng.integers(1, 3))))
                gain = rng.uniform(0.5, 2) * rng.choice([-1, 1])
                clean += lfilter(np.r_[np.zeros(delay + 1), gain * A.sum()], A, signal)
            start = time.process_time()
            errors.append(
                np.abs(si.identify(si.Data(y=noisy(rng, clean), u=u)).delay - delays).max()
            )
            seconds.append(time.process_time() - start)
        print(
            f"inputs held {hold}: every dead time within 1 in "
            f"{np.mean(np.array(errors) <= 1):.0%} of {runs} (target 90%); "
            f"median {np.median(seconds):.2f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=100)
    warnings.simplefilter("ignore", si.IdentificationWarning)
    arguments = parser.parse_args()
    orders(arguments.seed, arguments.runs)
    dead_times(arguments.seed, arguments.runs // 2)
