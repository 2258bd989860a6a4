"""Accuracy of the online LS-SVM, the NARX models and predictive control, beside the targets.

``python -m benchmarks.accuracy.predictive [DATA_FOLDER] [--seed N]``. The folder holds
nlb_silverbox_SNLS80mV.mat and nlb_cascaded_tanks.csv; without it those two are left out.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np

import sysident as si
from benchmarks import nonlinear_plants as plants
from benchmarks import predictive_oracles as oracles
from sysident.recursive import ARX, LSSVM, KernelNARX


def show(what, figure, target):
    print(f"| {what} | {figure} | {target} |", flush=True)


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def long_run(seed):
    X, y, _ = plants.narx_stream("ramp", seed, n=100_000)
    for prune in ("redundant", "oldest", "alpha", "loo"):
        svm = LSSVM(gamma=1e6, prune=prune)
        svm.run(X, y)
        batch = oracles.batch_lssvm(svm.points, svm.targets, gamma=1e6)
        gap = np.abs(svm.predict(X[-1000:]) - batch(X[-1000:])).max()
        show(f"LS-SVM against a batch solve after 1e5 updates, {prune=}", f"{gap:.1e}", "1e-6")


def regression_example(seed):
    settings, scores = {"sigma": 0.25, "gamma": 1e3, "kernel": "rbf"}, []
    for x, y, x_test, y_test in map(plants.x_sin, range(seed, seed + 20)):
        machines = [LSSVM(prune="alpha", **settings), LSSVM(**settings)]
        machines[0].run(x, y)
        machines[1].run(x[:200], y[:200])
        scores.append([rms(svm.predict(x_test) - y_test) for svm in machines])
    online, offline = np.median(scores, axis=0)
    show("x sin 3πx: online; offline on 200 points", f"{online:.4f}; {offline:.4f}", "online less")


def streams(seed):
    for drift, target in (("none", 0.03), ("ramp", 0.05), ("jump", 0.05)):
        scores = [plants.stream_score(LSSVM(), drift, seed + k) for k in range(20)]
        show(
            f"Stream, drift {drift}: median (worst)",
            f"{np.median(scores):.4f} ({max(scores):.4f})",
            target,
        )
    for prune in ("redundant", "oldest"):
        scores = [plants.steady_spell_score(LSSVM(prune=prune), seed + k, 20_000) for k in range(5)]
        show(f"After 20,000 steady samples, prune={prune!r}", f"{np.median(scores):.3f}", "")


def unstable(seed):
    for integrated in (False, True):
        noise, seeds = "integrated" if integrated else "white", range(seed, seed + 20)
        exact = [plants.unstable_score(None, k, integrated) for k in seeds]
        for name, settings in plants.UNSTABLE_LEARNERS.items():
            scores = [plants.unstable_score(settings(), k, integrated) for k in seeds]
            held, ratio = sum(score < 5 for score in scores), np.mean(scores) / np.mean(exact)
            figure = f"{held} of 20 held; {ratio:.3f} times {np.mean(exact):.3f}"
            show(
                f"Unstable plant, {noise} noise, {name}", figure, "20; 1.05" * (name != "RBF only")
            )


def ph_tank(seed):
    def median(build, weight):
        return np.median([plants.ph_score(build(), k, weight) for k in range(seed, seed + 20)])

    show("pH tank, KernelNARX defaults", f"{median(KernelNARX, 0.01):.4f}", 0.030)
    grid = itertools.product((1, 2), (0.9, 0.95, 0.99), (0.01, 0.1))
    best = min(median(lambda: ARX(n, n, forgetting=f), w) for n, f, w in grid)  # noqa: B023
    show("pH tank, the best of 12 RLS tunings", f"{best:.4f}", "about twice that")


def mpc(seed):
    gaps = [oracles.move_gap(seed + k) for k in range(100)]
    solved = f"{np.isfinite(gaps).sum()} of 100 problems that cvxpy solved accurately"
    show(f"MPC's largest gap in a plan, on the {solved}", f"{np.nanmax(gaps):.1e}", "agree")
    for gain in (0.8, 1.2):
        run = plants.column_run(gain)
        signals = (run.error[-1], run.u, np.diff(run.u, axis=0))
        figure = "; ".join(f"{np.abs(signal).max():.3g}" for signal in signals)
        show(f"Column at gain {gain}: offset; largest input; largest move", figure, "0; 0.3; 0.02")


def free_run_error(model, record):
    """The RMSE after the first 50 samples, which set the initial state."""
    return rms(model.simulate(record[50:], initial=record[:50]) - record.y[50:])


def silverbox(folder):
    whole = si.read(
        folder / "nlb_silverbox_SNLS80mV.mat", inputs=["V1"], outputs=["V2"], dt=1 / 610.35
    )
    train = whole[40650:105712]
    first, rest = train.split(0.75)
    grid = [
        (n, n + 1 - nk, nk, degree) for n in (3, 5, 8, 10) for nk in (0, 1) for degree in (2, 3)
    ]
    orders = min(grid, key=lambda orders: free_run_error(si.narx(first, *orders), rest))
    model = si.narx(train, *orders)
    tests = {"multisine": (105712, 127400, 0.25), "arrow": (100, 40575, 0.36)}
    for name, (start, stop, target) in (
        tests | {"arrow, no extrapolation": (100, 32100, 0.25)}
    ).items():
        figure = f"{1e3 * free_run_error(model, whole[start:stop]):.3f} mV"
        show(
            f"Silverbox {name}: {model.report.method}, (na, nb, nk, degree) = {orders}",
            figure,
            target,
        )


def tanks(folder):
    path = folder / "nlb_cascaded_tanks.csv"
    columns = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4)).T
    train, test = (si.Data(y=columns[2 + k], u=columns[k], dt=4.0) for k in range(2))
    show(
        "Cascaded Tanks, kernel_narx defaults",
        f"{free_run_error(si.kernel_narx(train), test):.3f} V",
        0.42,
    )
    for lags in (2, 3, 4, 5):
        model = si.kernel_narx(train, na=lags, nb=lags)
        show(f"Cascaded Tanks, na = nb = {lags}", f"{free_run_error(model, test):.3f} V", "")


def main():
    simulated = (long_run, regression_example, streams, unstable, ph_tank, mpc)
    parts = {part.__name__: part for part in (*simulated, silverbox, tanks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", si.IdentificationWarning)
    print("| Check | Figure | Target |\n|---|---|---|")
    for part in map(parts.get, arguments.only):
        if part in simulated:
            part(arguments.seed)
        elif arguments.folder:
            part(arguments.folder)


if __name__ == "__main__":
    main()
