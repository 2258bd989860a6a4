"""Exactness, endurance and bias of the recursive estimators."""

import argparse
import tracemalloc

import numpy as np
from scipy.signal import lfilter

import sysident as si
from benchmarks.adaptive_plants import square_wave

THETA = np.array([1.0, -2.0, 0.5, 3.0])
PIECE = 100_000


def exactness(seed):
    worst = 0.0
    for forgetting in (1.0, 0.9999, 0.999, 0.99, 0.98, 0.95, 0.9, 0.8):
        for trial in range(25):
            rng = np.random.default_rng([seed, trial])
            n, count = rng.integers(1, 9), rng.integers(50, 3000)
            # Coloured, heavy-tailed regressors in units of their own.
            units = 10.0 ** rng.uniform(-2, 2, n)
            Phi = lfilter([1], [1, -rng.uniform(0, 0.9)], rng.standard_t(5, (count, n)), 0) * units
            Y = Phi @ (rng.standard_normal(n) / units) + rng.standard_normal(count)
            rls = si.recursive.RLS(n, forgetting=forgetting)
            rls.run(Phi, Y)
            root = forgetting ** (np.arange(count)[::-1] / 2)
            prior = np.eye(n) * np.sqrt(forgetting**count / 1e4)
            rows = np.vstack([Phi * root[:, None], prior]) / units
            batch = np.linalg.lstsq(rows, np.append(Y * root, np.zeros(n)))[0]
            worst = max(worst, np.abs(rls.theta * units - batch).max() / np.abs(batch).max())
    print(f"RLS against the weighted batch solution, 200 records: {worst:.1e} (target 1e-9)")


def endurance(seed, quiet):
    rng, rls = np.random.default_rng(seed), si.recursive.RLS(4, forgetting=0.98)
    finite, largest, peaks = True, 0.0, []
    tracemalloc.start()
    for piece in range(100):
        Phi, theta = rng.standard_normal((PIECE, 4)), THETA * (1 if piece < 55 else 2)
        if 45 <= piece < 55:
            Phi[:, : 1 if quiet == "one frozen regressor" else 4] = quiet != "zeros"
        path = rls.run(Phi, Phi @ theta + 0.1 * rng.standard_normal(PIECE), thetas=True).thetas
        finite &= np.isfinite(path).all()
        largest = max(largest, rls.covariance.max())
        if piece == 55:
            misses = np.abs(path[:2000] - theta).max(axis=1)
            settled = np.flatnonzero(misses > 0.1).max() + 1
        peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
    print(
        f"1e7 samples, 1e6 of them {quiet}, then θ doubles: finite {finite}, largest P "
        f"{largest:.3g}, within 0.1 after {settled} samples (target 300), peak memory "
        f"{peaks[10] / 1e6:.1f} MB early and {peaks[-1] / 1e6:.1f} MB at the end"
    )


def coloured_noise(seed, runs=50):
    makers = {
        "RLS (-0.715, 0.672)": lambda: si.recursive.ARX(1, 1),
        "ELS (-0.80, 0.50, -0.50)": lambda: si.recursive.ARMAX(1, 1, 1, method="els"),
        "RML (-0.80, 0.50, -0.50)": lambda: si.recursive.ARMAX(1, 1, 1),
    }
    u = square_wave(5000, 100)
    for name, make in makers.items():
        found = []
        for trial in range(runs):
            e, online = np.random.default_rng([seed, trial]).normal(0, 0.5, 5000), make()
            online.run(lfilter([0, 0.5], [1, -0.8], u) + lfilter([1, -0.5], [1, -0.8], e), u)
            found.append(online.theta)
        mean, spread = np.mean(found, axis=0).round(3), np.std(found, axis=0).round(3)
        print(f"coloured noise, {name}: {mean} ± {spread}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="not used: every record is simulated")
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    exactness(seed)
    for kind in ("zeros", "a constant", "one frozen regressor"):
        endurance(seed, kind)
    coloured_noise(seed)
