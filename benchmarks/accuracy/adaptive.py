"""The self-tuner after a long rest and on unknown plants, and the losses of dual control."""

import argparse

import numpy as np

import sysident as si
from benchmarks.adaptive_plants import (
    PLANTS,
    drifting_dual_loss,
    quiet_then_doubled,
    run_loop,
    scalar_dual_losses,
    square_wave,
)


def long_rest(seed):
    print("default SelfTuner, steps of ±1, 100,000 quiet samples, then twice the gain:")
    for plant in PLANTS:
        cells = []
        for noise in (0.0, 0.001, 0.02):
            peak, error, _ = quiet_then_doubled(si.control.SelfTuner(), plant, 100_000, noise, seed)
            cells.append(f"noise {noise:g}: peak {peak:.2f}, last errors {error:.1g}")
        print(f"  {plant}: {'; '.join(cells)}")


def random_plant(rng):
    """One to three lags of up to 30 samples, or a resonance, after up to a sample of dead time."""
    lag, gain = 10 ** rng.uniform(0.2, 1.5), rng.choice([-1, 1]) * 10 ** rng.uniform(-0.5, 0.5)
    denominators = [
        [lag, 1],
        np.polymul([lag, 1], [lag * rng.uniform(0.1, 1), 1]),
        [lag**2 / 9, 2 * rng.uniform(0.15, 0.9) * lag / 3, 1],
        np.polymul([lag**2 / 16, lag / 2, 1], [lag / 2, 1]),
    ]
    plant = si.TransferFunction([gain], denominators[rng.integers(4)], delay=rng.uniform(0, 1))
    sampled = plant.to_discrete(1.0)
    return sampled.A.tolist(), sampled.B.tolist()


def unknown_plants(seed, runs=150):
    r = np.concatenate([square_wave(600, 200), np.ones(700), -square_wave(800, 200)])
    after = np.arange(len(r)) >= 1100
    events = {
        "twice the gain": (2, 0, 1),
        "a load": (1, 0.7, 1),
        "reversal": (-1, 0, 1),
        "lags a third shorter": (1, 0, 2 / 3),
        "half the gain and lags half as long again": (0.5, 0, 1.5),
    }
    for event, (factor, load, lags) in events.items():
        peaks, tracked = [], []
        for trial in range(runs):
            rng = np.random.default_rng([seed, trial])
            (A, B), noise = random_plant(rng), (0, 0.003, 0.02)[trial % 3]
            upset = {"gain": np.where(after, factor, 1), "e": after * load * sum(A)}
            sensor = noise * rng.standard_normal(len(r))
            y = run_loop(
                si.control.SelfTuner(), A, B, r, noise=sensor, slowed=(1100, lags), **upset
            ).y
            peaks.append(np.abs(y[700:]).max())
            tracked.append(np.abs(y - r)[[-101, -1]].max() < 0.15)
        median, high, worst = np.quantile(peaks, [0.5, 0.95, 1])
        print(
            f"{runs} random plants, {event}: {np.mean(tracked):.1%} track again; the peak's median "
            f"is {median:.1f}, 95% point {high:.1f}, worst {worst:.1f}"
        )


def dual(seed, runs=4000):
    optimum = si.control.dual_programme().loss()
    print(f"dynamic programme: {optimum:.3f} a step (textbook 1.29)")
    losses = {
        law: scalar_dual_losses(law, runs, seed) for law in ("optimal", "approximate", "cautious")
    }
    for law, loss in losses.items():
        print(f"  {law}, {runs} runs: {loss.mean():.3f} ± {loss.std() / runs**0.5:.3f}")
    excess = losses["approximate"].mean() / np.array([optimum, losses["optimal"].mean()]) - 1
    print(
        f"  approximate over the programme: {excess[0]:.1%} (target 3%); "
        f"over its policy on the same noise: {excess[1]:.1%}"
    )
    near, cautious = (
        np.array([drifting_dual_loss(law, 1000 * seed + k) for k in range(100)])
        for law in ("approximate", "cautious")
    )
    print(
        f"second order with a drifting gain: approximate {near.mean():.3f}, cautious "
        f"{cautious.mean():.3f} (target: lower); the noise alone gives 0.25"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="not used: every loop is simulated")
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    long_rest(seed)
    unknown_plants(seed)
    dual(seed)
