"""Switched and time-varying models against their targets.

``python -m benchmarks.accuracy.changing [DATA_FOLDER] [--only switched trials scaling real]``
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import sysident as si
from benchmarks.changing_plants import (
    ARMAX_MODES,
    held_out_trial,
    misclassified,
    switched_armax,
    training_trials,
    true_viterbi,
)


def show(what: str, figure: str, target: str) -> None:
    print(f"{what}: {figure} (target: {target})", flush=True)


def switched(first_seed: int) -> None:
    seeds = range(first_seed, first_seed + 100)

    def trial(seed: int, noise: float, dwell: int, **options: object) -> tuple[float, int]:
        data, truth = switched_armax(seed, noise, dwell)
        model = si.switched(data, na=2, nb=2, nc=1, **options)
        return misclassified(model.classify(data), truth), len(model.modes)

    for noise, target, paper in ((0.1, 0.5, 8.75), (1.0, 2.0, 26.7)):
        wrong, counts = np.array([trial(seed, noise, 50) for seed in seeds]).T
        show(f"noise {noise}, misclassified", f"{wrong.mean():.2f}%", f"at most {target}%")
        show(f"noise {noise}, three modes found", f"{(counts == 3).sum()} of 100", "at least 97")
        wrong = np.mean([trial(seed, noise, 50, method="gmm", modes=3)[0] for seed in seeds])
        show(f"noise {noise}, gmm misclassified", f"{wrong:.2f}%", f"within 3 of {paper}%")
    single = [switched_armax(seed, theta=ARMAX_MODES[[seed % 3]]).data for seed in seeds]
    found = sum(len(si.switched(data, na=2, nb=2, nc=1).modes) == 1 for data in single)
    show("one mode found when there is one", f"{found} of 100", "always")
    for dwell in (5, 1):
        wrong = np.mean([trial(seed, 0.1, dwell)[0] for seed in seeds])
        records = [switched_armax(seed, 0.1, dwell) for seed in seeds]
        best = np.mean([misclassified(true_viterbi(d, 0.1, dwell), m) for d, m in records])
        show(f"dwell {dwell}, misclassified", f"{wrong:.2f}%", f"within 2 of Viterbi's {best:.2f}%")


def one_step_error(model: si.Model, plant: str, seed: int) -> float:
    return float(si.compare(model, held_out_trial(plant, seed), steps=1).rmse[0])


def trials(first_seed: int) -> None:
    seeds = range(first_seed, first_seed + 20)
    for plant, nb, count, paper, settings in (
        ("ex1", 1, 26, 4.08e-5, {"degree": 6, "p0": 1e12, "dead_zone": 1e-7}),
        ("ex2", 2, 139, 1.74e-4, {"degree": 4, "p0": 1e6, "dead_zone": 1e-5}),
    ):
        errors = []
        for seed in seeds:
            learner = si.recursive.TrialLearner(na=1, nb=nb, scaled=False, **settings)
            learner.run(training_trials(plant, count, seed))
            errors.append(one_step_error(learner.model, plant, seed))
        target = f"within a factor of 2 of {paper:.2e}"
        show(f"TrialLearner, {plant}, {count} trials", f"median {np.median(errors):.2e}", target)
    for plant, nb, count, limit in (
        ("ex1", 1, 6, 4.08e-5),
        ("ex2", 2, 6, 1.74e-4),
        ("jump", 1, 26, 1e-5),
    ):
        models = [si.time_varying(training_trials(plant, count, s), na=1, nb=nb) for s in seeds]
        errors = [one_step_error(m, plant, s) for m, s in zip(models, seeds, strict=True)]
        figure = f"median {np.median(errors):.2e}, worst {max(errors):.2e}"
        show(f"time_varying, {plant}, {count} trials", figure, f"under {limit:.2e}")


def scaling(seed: int) -> None:
    def learn(runs: list[si.Data]) -> None:
        si.recursive.TrialLearner(na=1, nb=1).run(runs)

    def many(n: int) -> list[si.Data]:
        return training_trials("ex1", n // 100, seed, 0.01)

    def long(n: int) -> list[si.Data]:
        return training_trials("ex1", 10, seed, 0.01, horizon=n // 10)

    def record(n: int) -> si.Data:
        return switched_armax(seed, n=n).data

    for name, make, fit in (
        ("switched", record, lambda d: si.switched(d, 2, 2, 1)),
        ("switched, modes=3", record, lambda d: si.switched(d, 2, 2, 1, modes=3)),
        ("switched, gmm", record, lambda d: si.switched(d, 2, 2, 1, modes=3, method="gmm")),
        ("time_varying, more trials", many, lambda d: si.time_varying(d, 1, 1)),
        ("time_varying, longer trials", long, lambda d: si.time_varying(d, 1, 1)),
        ("TrialLearner", many, learn),
    ):
        seconds = []
        for data in map(make, (1000, 100_000, 1_000_000)):  # the first only warms up
            start = time.process_time()
            fit(data)
            seconds.append(time.process_time() - start)
        show(name, f"{seconds[1]:.2f} s at 1e5, {seconds[2]:.2f} s at 1e6", "linear")


def real(folder: Path) -> None:
    from scipy.io import loadmat

    head = loadmat(folder / "pick_and_place_headdata_1v6.mat")
    whole = si.Data(y=head["y"], u=head["u"])
    train, test = whole[:50_000:10], whole[50_000::10]
    for modes in (None, 2, 3, 4):
        model = si.switched(train, na=2, nb=2, modes=modes)
        figure = f"{si.compare(model, test).fit[0]:.1f} with {len(model.modes)} modes"
        show(f"pick-and-place, modes={modes}, simulation fit", figure, "at least 80")
    print(f"pick-and-place, ARX: {si.compare(si.arx(train, 2, 2), test).fit[0]:.1f}")
    tables = [np.loadtxt(path) for path in sorted(folder.glob("repeat_flexlink_swept*.txt"))]
    for outputs, columns in (("angle", [4]), ("acceleration", [5]), ("both", [4, 5])):
        runs = [si.Data(y=table[:, columns], u=table[:, 2], dt=0.002) for table in tables]
        for name, fit in (("time_varying", si.time_varying), ("ARX", si.arx)):
            model = fit(runs[:8], na=2, nb=2)
            one_step, simulated = (
                np.mean([si.compare(model, run, steps=steps).rmse for run in runs[8:]], axis=0)
                for steps in (1, None)
            )
            print(
                f"flexible link, {outputs}, {name}: held-out RMSE {one_step.round(2)} one step "
                f"ahead, {simulated.round(2)} simulated"
            )


def main() -> None:
    parts = {"switched": switched, "trials": trials, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the real records")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--only", nargs="+", choices=[*parts, "real"], default=[*parts, "real"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", si.IdentificationWarning)
    for name in filter(parts.get, arguments.only):
        parts[name](arguments.seed)
    if arguments.folder and "real" in arguments.only:
        real(arguments.folder)


if __name__ == "__main__":
    main()
