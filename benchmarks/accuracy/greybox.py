"""Grey-box fits with no guess: random structures, physical plants, verdicts and real records."""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import sysident as si
from benchmarks import greybox_plants as plants
from benchmarks import greybox_records as records
from benchmarks.greybox_verdicts import VERDICTS


def successes(label, make, seeds, target, **options):
    """The share of draws on which the fit is exact, or at least as good as the truth."""
    wins, times = [], []
    for seed in seeds:
        case, began = make(seed), time.process_time()
        try:
            model = si.greybox.fit(case.data, case.equations, **options)
        except si.DataError:
            model = None
        times.append(time.process_time() - began)
        wins.append(model is not None and plants.is_success(case, model))
    lost = [seed for seed, won in zip(seeds, wins, strict=True) if not won]
    print(
        f"{label}: {sum(wins)}/{len(wins)} ({target}); median {np.median(times):.2f} s, "
        f"longest {max(times):.1f} s" + f"; failed seeds {lost}" * (0 < len(lost) < 6),
        flush=True,
    )


def structures(seeds):
    for k, channels in ((10, 1), (16, 2), (20, 2)):
        for noise, name in ((0.0, "noise-free"), (0.1, "20 dB")):
            make = partial(plants.random_entries, k=k, channels=channels, noise=noise)
            successes(
                f"{channels}x{channels}, k = {k}, {name}", make, seeds, "target 98%, under 1 s"
            )


def single_starts(seeds):
    make = partial(plants.random_entries, k=10)
    for start, target in (("difference-of-convex", "target 60%"), ("random", "for comparison")):
        label = f"one {start} start, 1x1, k = 10, noise-free"
        successes(label, make, seeds, target, start=start, starts=1, process_noise=False)


def physical(seeds):
    for plant in (plants.servo, plants.spring_chain, plants.thermal_network):

        def make(seed, plant=plant):
            return plant(seed, unit=10 ** np.random.default_rng([seed, 1]).uniform(-3, 5.5))

        successes(f"{plant.__name__}, time scales from 1 ms to 3 days", make, seeds, "target all")


def nonlinear(seeds):
    for pulse in (False, True):
        label = f"Michaelis-Menten, 5% noise, {'one pulse' if pulse else 'steps'}"
        successes(label, partial(plants.michaelis_menten, pulse=pulse), seeds, "target 95%")
    successes("two tanks, one hidden", plants.two_tanks, seeds, "no target")


def verdicts(_):
    right, times = [], []
    for equations, data, expected in VERDICTS.values():
        began = time.process_time()
        right.append(dict(si.greybox.identifiability(equations, data)) == expected)
        times.append(time.process_time() - began)
    print(
        f"verdicts: {sum(right)}/{len(right)} right, the slowest in {max(times):.2f} s (target 2 s)"
    )


def real_records(folder):
    found = si.greybox.fit(records.armadillo(folder), records.BUILDING).parameters
    misses = {k: round((found[k] - v) / sd, 2) for k, (v, sd) in records.ARMADILLO.items()}
    print(f"Armadillo, in published standard deviations: {misses} (target within 1)")
    train, test = (records.emps(folder, f"nlb_DATA_EMPS{end}.mat") for end in ("", "_PULSES"))
    found = si.greybox.regression(train, records.CARRIAGE)
    misses = {k: round(100 * (found[k] / v - 1), 2) for k, v in records.EMPS.items()}
    print(f"EMPS regression, in %: {misses} (target within 1)")
    model = si.greybox.fit(train, records.CARRIAGE)
    rest, fitted = (1e3 * si.compare(model, test, initial=x).rmse[0] for x in ("rest", "estimate"))
    print(
        f"EMPS test RMSE: {rest:.2f} mm from rest, {fitted:.2f} with x(0) estimated "
        "(target 6.6, record 2.64)"
    )
    train, test = records.cascaded_tanks(folder)
    model = si.greybox.fit(train, records.TANKS)
    errors = test.y - model.simulate(test, initial=model.initial_state(test[:50]))
    rmse = np.sqrt(np.mean(errors[50:] ** 2))
    print(f"Cascaded Tanks test RMSE: {rmse:.4f} V (target 0.30, record 0.191)")


def main():
    parts = {
        part.__name__: part for part in (verdicts, nonlinear, physical, single_starts, structures)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the folder of real records")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", si.IdentificationWarning)
    for name in arguments.only:
        parts[name](range(arguments.seed, arguments.seed + arguments.draws))
    if arguments.folder:
        real_records(arguments.folder)


if __name__ == "__main__":
    main()
