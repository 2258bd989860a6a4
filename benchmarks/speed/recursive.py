"""Recursive estimators beside padasip, one call a sample, and polars-ols, on a whole record."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import sysident as si
from benchmarks.timing import Row, cpu_time
from sysident.numerics.arrays import Array

FORGETTING = 0.999  # padasip's plain update diverges on long records at 0.98


def _record(count: int, n: int) -> tuple[Array, Array, Array]:
    rng = np.random.default_rng(n)
    Phi, theta = rng.standard_normal((count, n)), rng.standard_normal(n)
    return Phi, Phi @ theta + 0.1 * rng.standard_normal(count), theta


def _stream(make: Callable[[], si.recursive.RLS], samples: list[tuple[Array, float]]) -> Array:
    estimator = make()
    for phi, y in samples:
        estimator.update(phi, y)
    return estimator.theta


def _stream_padasip(name: str, mu: float, samples: list[tuple[Array, float]]) -> Array:
    import padasip

    peer = getattr(padasip.filters, name)(len(samples[0][0]), mu=mu, w="zeros")
    for phi, y in samples:
        peer.adapt(y, phi)
    return peer.w


def _whole(Phi: Array, Y: Array) -> Array:
    rls = si.recursive.RLS(Phi.shape[1], forgetting=FORGETTING)
    return rls.run(Phi, Y, thetas=True).thetas[-1]  # the peer returns the whole path too


def _whole_polars(Phi: Array, Y: Array) -> Callable[[], Array]:
    import polars as pl
    import polars_ols

    names = [f"x{j}" for j in range(Phi.shape[1])]
    frame = pl.DataFrame({"y": Y, **dict(zip(names, Phi.T, strict=True))})
    options = polars_ols.RLSKwargs(
        half_life=float(np.log(0.5) / np.log(FORGETTING)), initial_state_covariance=1e4
    )
    fit = polars_ols.compute_recursive_least_squares(
        "y", *names, mode="coefficients", rls_kwargs=options
    )
    return lambda: np.array(list(frame.select(fit).to_series()[-1].values()))


def _row(
    task: str, count: int, theta: Array, ours: Callable, name: str, peer: Callable, target: float
) -> Row:
    errors = [np.abs(call() - theta).max() for call in (ours, peer)]
    quality = f"parameter error {errors[0]:.2g} against {errors[1]:.2g}"
    return Row(task, cpu_time(ours) / count, name, cpu_time(peer) / count, target, quality)


def rows() -> Iterator[Row]:
    for n in (4, 16, 64):
        Phi, Y, theta = _record(3000, n)
        samples = list(zip(Phi, Y, strict=True))
        ours = partial(_stream, partial(si.recursive.RLS, n, forgetting=FORGETTING), samples)
        peer = partial(_stream_padasip, "FilterRLS", FORGETTING, samples)
        yield _row(f"RLS, one call, n = {n}", len(Y), theta, ours, "padasip", peer, 10)
        nlms = partial(si.recursive.Projection, n, gain=0.5, regularisation=1e-3)
        ours = partial(_stream, nlms, samples)
        peer = partial(_stream_padasip, "FilterNLMS", 0.5, samples)
        yield _row(f"NLMS, one call, n = {n}", len(Y), theta, ours, "padasip", peer, 5)
    for n in (4, 16, 64):
        Phi, Y, theta = _record(20_000, n)
        ours, peer = partial(_whole, Phi, Y), _whole_polars(Phi, Y)
        yield _row(
            f"RLS, a sample of a record, n = {n}", len(Y), theta, ours, "polars-ols", peer, 4
        )
