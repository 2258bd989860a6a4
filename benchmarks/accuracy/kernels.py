"""Kernel regularisation and least squares: ``python -m benchmarks.accuracy.kernels [FOLDER]``."""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

import sysident as si
from benchmarks.kernel_plants import Array, idle_inputs, response_fit, spread_system
from benchmarks.linear_plants import order30_system

RUNS = 300
CERTIFIED = {  # by NIST's Statistical Reference Datasets
    "longley": {0: -3482258.63459582, 1: 15.0618722713733, 6: 1829.15146461355},
    "filip": {0: -1467.48961422980, 10: -4.02962525080404e-5},
}


def fits(
    plant: Callable[..., tuple[Array, Array, Array]], seeds: range, kernel: str, **size: float
) -> Array:
    records = (plant(seed, **size) for seed in seeds)
    return np.array(
        [response_fit(si.kernel_fir(si.Data(y, u), kernel=kernel).B, g) for u, y, g in records]
    )


def kernels(seeds: range) -> None:
    for n, snr, target in ((500, 10, 91), (375, 1, 77)):
        means = {
            kernel: round(float(fits(order30_system, seeds, kernel, n=n, snr=snr).mean()), 1)
            for kernel in ("tc", "dc", "ss", "di", "multiple")
        }
        print(f"order 30, N = {n}, SNR {snr}: mean fit {means}; target for tc {target}")
    for snr in (10, 1):
        tc, multiple = (fits(spread_system, seeds, k, snr=snr) for k in ("tc", "multiple"))
        print(
            f"two time scales, SNR {snr}: tc {tc.mean():.1f}, multiple {multiple.mean():.1f}, "
            f"better on {np.mean(multiple > tc):.0%}; target: multiple ahead"
        )
    exact = 0
    for seed in seeds[:100]:
        u, y = idle_inputs(seed)
        used = si.kernel_fir(si.Data(y, u), 30, kernel="multiple").report.details["used_inputs"]
        exact += used[0].tolist() == [True, True, False, False, False]
    print(f"the two live inputs of five, and no other, are kept in {exact} of 100 runs")


def nist(folder: Path) -> None:
    for name, certified in CERTIFIED.items():
        table = np.loadtxt(folder / f"nist_{name}.csv", delimiter=",", skiprows=1)
        Phi = np.column_stack([np.ones(len(table)), table[:, 1:]])
        if name == "filip":
            Phi = table[:, 1:2] ** np.arange(11)
        theta = si.least_squares(Phi, table[:, 0]).theta
        worst = max(abs(theta[k] / value - 1) for k, value in certified.items())
        print(f"NIST {name}: {-np.log10(worst):.1f} digits; target 7")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds NIST's two files")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", si.IdentificationWarning)
    if arguments.folder:
        nist(arguments.folder)
    kernels(range(arguments.seed, arguments.seed + RUNS))


if __name__ == "__main__":
    main()
