"""Local minima of `bj`, and the coverage of 95% intervals."""

import argparse
import warnings

import numpy as np
from scipy.signal import lfilter

import sysident as si
from benchmarks.linear_plants import box_jenkins


def textbook_loss(model, plant):
    """The mean square prediction error from rest, with no offset: not what `bj` itself computes."""
    return np.mean(lfilter(model.D, model.C, plant.y - lfilter(model.B, model.F, plant.u)) ** 2)


def local_minima(seed, runs=200):
    below, below_textbook, near = [], [], []
    for plant in map(box_jenkins, range(seed, seed + runs)):
        data, truth = (
            si.Data(y=plant.y, u=plant.u),
            si.Polynomial(B=plant.b, C=plant.c, D=plant.d, F=plant.f),
        )
        model, guided = (
            si.bj(data, nb=4, nc=4, nd=4, nf=4, start=start) for start in (None, truth)
        )
        below.append(model.report.loss <= plant.true_loss)
        below_textbook.append(textbook_loss(model, plant) <= plant.true_loss)
        near.append(model.report.loss <= 1.001 * guided.report.loss)
    print(
        f"bj, {runs} systems: loss no worse than the truth's in {np.mean(below):.1%} (target 99%)"
    )
    print(f"  the same, recomputed from zero with no offset: {np.mean(below_textbook):.1%}")
    print(f"  within 0.1% of a fit started at the truth: {np.mean(near):.1%} (target 90%)")


def coverage(seed, runs=500):
    A, B, C, D = [1, -1.5, 0.7], [0, 1, 0.5], [1, 0.5], [1, -0.8]
    cases = {
        "ARX": (([1], A), lambda data: si.arx(data, na=2, nb=2), [*A[1:], *B[1:]]),
        "OE": (([1], [1]), lambda data: si.oe(data, nb=2, nf=2), [*B[1:], *A[1:]]),
        "BJ": (
            (C, D),
            lambda data: si.bj(data, nb=2, nc=1, nd=1, nf=2),
            [*B[1:], C[1], D[1], *A[1:]],
        ),
    }
    for name, (noise, fit, truth) in cases.items():
        covered = []
        for run in range(runs):
            u, e = np.random.default_rng([seed, run]).normal(size=(2, 1000))
            model = fit(si.Data(y=lfilter(B, A, u) + lfilter(*noise, e), u=u))
            covered.append(
                np.abs(model.parameter_vector - truth) < 1.96 * model.report.standard_errors
            )
        shares = np.mean(covered, axis=0)
        print(
            f"{name}: each coefficient covered in {shares.min():.1%} to {shares.max():.1%} "
            f"of {runs} runs (target 92-98%)"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    warnings.simplefilter("ignore", si.IdentificationWarning)
    local_minima(parser.parse_args().seed)
    coverage(parser.parse_args().seed)
