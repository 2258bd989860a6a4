"""Accuracy of the frequency tools: ``python -m benchmarks.accuracy.frequency [--seed N]``."""

import argparse
import warnings

import numpy as np
from scipy.signal import csd, freqz, lfilter, welch

import sysident as si

PLANTS = {
    "second order": ([0, 1, 0.5], [1, -1.5, 0.7]),
    "damping 0.01": ([0, 0.01, 0.01], [1, -2 * 0.995 * np.cos(0.5), 0.995**2]),
    "dead time 30": ([0] * 30 + [0.1], [1, -0.9]),
}
RADIUS_95 = np.sqrt(-np.log(0.05))


def wide_modes(rng: np.random.Generator, runs: int = 50) -> None:
    w, truth = np.geomspace(1, 1e5, 400), np.array([10, 1e4])
    for noise in (0.01, 0.1):
        errors, orders = [], []
        for run in range(runs):
            dampings = rng.uniform(0.01, 0.1, 2)
            modes = truth**2 / (truth**2 - w[:, None] ** 2 + 2j * dampings * truth * w[:, None])
            gains = modes.sum(axis=1) if run % 2 else modes.prod(axis=1)
            gains *= 1 + noise * rng.normal(size=(len(w), 2)) @ [1, 1j] / np.sqrt(2)
            poles = si.fit_frequency_response(si.FrequencyResponse(w, gains)).poles()
            found = np.sort(np.abs(poles[poles.imag > 0]))
            errors.append(np.abs(found[:, None] / truth - 1).min(axis=0, initial=np.inf).max())
            orders.append(len(poles))
        print(
            f"modes at 10 and 10,000 rad/s, {noise:.0%} noise, no order given: worst error "
            f"{max(errors):.2%} in {runs} runs (target 1%); order 4 in {orders.count(4)}"
        )


def spectra(rng: np.random.Generator, samples: int, runs: int = 20) -> None:
    for name, (b, a) in PLANTS.items():
        ours, theirs, covered = [], [], []
        for _ in range(runs):
            u = rng.normal(size=samples + 1000)
            y, u = lfilter(b, a, u)[1000:], u[1000:]
            y += 0.1 * y.std() * rng.normal(size=samples)
            estimate = si.spectral_estimate(si.Data(y, u))
            truth = freqz(b, a, worN=estimate.w)[1]
            error = np.abs(estimate.response.ravel() - truth)
            covered.append(np.mean(error < RADIUS_95 * estimate.standard_error.ravel()))
            ours.append(np.linalg.norm(error) / np.linalg.norm(truth))
            theirs.append(best_welch(u, y, estimate.w, truth))
        print(
            f"{name}, N = {samples}, 20 dB: error {np.mean(ours):.1%}, against "
            f"{np.mean(theirs):.1%} for Welch's with its best segment; 95% circles cover "
            f"{np.mean(covered):.1%}"
        )


def best_welch(u: np.ndarray, y: np.ndarray, w: np.ndarray, truth: np.ndarray) -> float:
    """The least error over segment lengths, which only one who knows the truth could choose."""
    errors = []
    for parts in (4, 8, 16, 32, 64):
        options = {"nperseg": len(u) // parts, "nfft": 4 * len(u), "fs": 2 * np.pi}
        grid, cross = csd(u, y, **options)
        errors.append(np.linalg.norm(np.interp(w, grid, cross / welch(u, **options)[1]) - truth))
    return min(errors) / np.linalg.norm(truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng = np.random.default_rng(parser.parse_args().seed)
    warnings.simplefilter("ignore")
    wide_modes(rng)
    for samples in (1000, 10_000):
        spectra(rng, samples)


if __name__ == "__main__":
    main()
