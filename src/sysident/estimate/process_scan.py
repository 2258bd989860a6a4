"""Starts for a process model: a grid of lags, each tried at every dead time at once by FFT."""

import itertools

import numpy as np
from scipy import fft

from sysident.estimate.process_errors import OutputErrors
from sysident.estimate.process_paths import DELAY, ZERO, Drive, Dynamics, Structure
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import orthonormal_basis

_LEADS = (-1.0, -0.3, 0.0, 0.4, 1.5, 4.0)  # Tz over the sum of the lags
_NEARLY_AS_GOOD = 0.8


def lag_grid(structure: Structure, length: int) -> list[tuple[float, float, float]]:
    """(T, ζ, third lag). The lighter the damping, the closer the frequencies must lie."""
    ratios = {1.0: 2.2} if structure.poles else {1.0: np.inf}
    if structure.poles > 1:
        ratios[2.0] = 2.2
        ratios |= {} if structure.underdamped is False else {0.4: 1.6, 0.12: 1.25}
    grid = []
    for damping, ratio in ratios.items():
        longest = max(length / 2 * min(damping, 1 / damping), 1.0)
        times = np.geomspace(0.5, longest, int(np.log(2 * longest) / np.log(ratio)) + 1)
        thirds = (0.3, 3.0) if structure.poles > 2 and damping < 1 else (0.3,)
        grid += [(time, damping, time * third) for time, third in itertools.product(times, thirds)]
    return grid


class _Correlator:
    """Σ_t fixed[t] moving[t - d] over all stretches, for each delay d below ``count``."""

    def __init__(self, errors: OutputErrors, count: int) -> None:
        bounds = errors.prepared.bounds
        self._count, self._groups = count, []
        sizes = np.array([fft.next_fast_len(int(n), True) for n in np.ptp(bounds, axis=1) + count])
        for size in np.unique(sizes).tolist():
            self._groups.append((size, bounds[sizes == size].tolist()))

    def spectra(self, signals: Array) -> list[Array]:
        return [
            fft.rfft(signals[:, start:stop], size)
            for size, bounds in self._groups
            for start, stop in bounds
        ]

    def __call__(self, fixed: list[Array], moving: list[Array]) -> Array:
        total, products = 0.0, (a * b.conj() for a, b in zip(fixed, moving, strict=True))
        for size, bounds in self._groups:
            product = sum(itertools.islice(products, len(bounds)))
            total = total + fft.irfft(product, size)[:, : self._count]
        return np.asarray(total)


def scan(
    errors: OutputErrors, index: int, others: list[Array], delays: Array, moving: bool
) -> list[Array]:
    """The best rows of parameters for one input, between the least and the greatest of ``delays``.

    ``others`` holds the other inputs' responses. With ``moving`` the initial state is free.
    """
    structure, age = errors.structure, errors.age
    drive = Drive(errors.prepared, index, True) if moving else errors.paths.drives[index]
    measured = (age >= 0) & ~np.isnan(errors.y)
    first, last = np.ceil(delays).astype(int).tolist()
    first, last = max(first, 1), max(last, 1)
    correlate, length = _Correlator(errors, last + 1), int(age.max()) + 1
    mask = correlate.spectra(measured[None] * 1.0)
    known = [*others, np.ones(len(age))] + [age / length] * (structure.integrator and moving)
    rows: list[Array] = []
    shares = []
    for lags in lag_grid(structure, length):
        row = np.array([*np.log(lags), 0.0, 0.0])
        dynamics = Dynamics(structure, row, drive)
        if moving:
            transients = dynamics.responses(dynamics.reading(0.0, 0.0), length)[age, :-2]
            fixed, energy = _targets(errors.y, [*known, *transients.T], measured, correlate)
        elif not rows:
            fixed, energy = _targets(errors.y, known, measured, correlate)
        for lead in _LEADS if structure.zero else (0.0,):
            row[ZERO] = lead * structure.lags(row)[0].sum()
            response = (dynamics.states @ dynamics.reading(row[ZERO], 0.5))[None]
            cross = correlate(fixed, correlate.spectra(response))
            squares = correlate(mask, correlate.spectra(response**2))[0]
            unique = squares - (cross[1:] ** 2).sum(axis=0)
            explained = cross[0] ** 2 / np.where(unique > 1e-9 * squares.max(), unique, np.inf)
            rows.append(row.copy())
            shares.append((energy - explained)[first:])
    starts = []
    for shape, shift in _peaks(np.array(shares), energy):
        starts.append(rows[shape].copy())
        starts[-1][DELAY] = np.clip(first + shift - 0.5, *delays)
    return starts


def _targets(
    y: Array, known: list[Array], measured: np.ndarray, correlate: _Correlator
) -> tuple[list[Array], float]:
    """The spectra of y, less its ``known`` part, and of a basis for that part; y's energy left."""
    columns = np.array(known) * measured
    basis = orthonormal_basis((columns / (np.linalg.norm(columns, axis=1)[:, None] + 1e-100)).T)[0]
    target = np.where(measured, y, 0.0)
    target -= basis @ (target @ basis)
    return correlate.spectra(np.vstack([target, basis.T])), float(target @ target)


def _peaks(left: Array, energy: float) -> list[tuple[int, int]]:
    """(shape, delay) of the best fit, of its nearest rivals, and of the earliest good one.

    ``left`` is the unexplained energy. A periodic input fits about as well a period later.
    """
    best, shapes = left.min(axis=0), left.argmin(axis=0)
    padded = np.concatenate([[np.inf], best, [np.inf]])
    dips = np.flatnonzero((best < padded[:-2]) & (best <= padded[2:]))
    good = dips[best[dips] - best.min() <= (1 - _NEARLY_AS_GOOD) * max(energy - best.min(), 0.0)]
    chosen = [*good[np.argsort(best[good])[:2]].tolist(), int(good[0])]
    found = [(int(shapes[delay]), delay) for delay in chosen]
    runner_up = int(np.argsort(left.min(axis=1))[min(1, len(left) - 1)])
    return list(dict.fromkeys([*found, (runner_up, int(left[runner_up].argmin()))]))
