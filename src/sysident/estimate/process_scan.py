"""Starts for a process model: a grid of lags, each tried at every dead time at once by FFT."""

import itertools

import numpy as np
from scipy import fft

from sysident.estimate.process_errors import OutputErrors
from sysident.estimate.process_paths import DELAY, ZERO, Drive, Dynamics, Structure
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import orthonormal_basis

_LEADS = (-4.0, -1.0, -0.3, 0.0, 0.4, 1.5, 4.0)  # Tz over the sum of the lags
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
    leads, ranking = _LEADS if structure.zero else (0.0,), _Ranking(last + 1 - first)
    for lags in lag_grid(structure, length):
        row = np.array([*np.log(lags), 0.0, 0.0])
        dynamics = Dynamics(structure, row, drive)
        if moving:
            transients = dynamics.responses(dynamics.reading(0.0, 0.0), length)[age, :-2]
            fixed, energy = _targets(errors.y, [*known, *transients.T], measured, correlate)
        elif not ranking.rows:
            fixed, energy = _targets(errors.y, known, measured, correlate)
        for lead in leads:
            row[ZERO] = lead * structure.lags(row)[0].sum()
            response = (dynamics.states @ dynamics.reading(row[ZERO], 0.5))[None]
            cross = correlate(fixed, correlate.spectra(response))
            squares = correlate(mask, correlate.spectra(response**2))[0]
            unique = squares - (cross[1:] ** 2).sum(axis=0)
            explained = cross[0] ** 2 / np.where(unique > 1e-9 * squares.max(), unique, np.inf)
            ranking.add(row.copy(), (energy - explained)[first:])
    return [
        np.append(ranking.rows[shape][:DELAY], np.clip(first + shift - 0.5, *delays))
        for shape, shift in ranking.peaks(energy, len(leads))
    ]


def _targets(
    y: Array, known: list[Array], measured: np.ndarray, correlate: _Correlator
) -> tuple[list[Array], float]:
    """The spectra of y, less its ``known`` part, and of a basis for that part; y's energy left."""
    columns = np.array(known) * measured
    basis = orthonormal_basis((columns / (np.linalg.norm(columns, axis=1)[:, None] + 1e-100)).T)
    target = np.where(measured, y, 0.0)
    target -= basis @ (target @ basis)
    return correlate.spectra(np.vstack([target, basis.T])), float(target @ target)


class _Ranking:
    """The best shape at each delay, and the best delay for each shape."""

    def __init__(self, delays: int) -> None:
        self.rows: list[Array] = []
        self._by_shape: list[tuple[float, int]] = []
        self._least, self._shapes = np.full(delays, np.inf), np.zeros(delays, dtype=np.int64)

    def add(self, row: Array, left: Array) -> None:
        """``left`` is the energy that this shape leaves unexplained at each delay."""
        self._shapes[left < self._least] = len(self.rows)
        np.minimum(self._least, left, out=self._least)
        self._by_shape.append((left.min(), int(left.argmin())))
        self.rows.append(row)

    def peaks(self, energy: float, leads: int) -> list[tuple[int, int]]:
        """(shape, delay) of the best fit, of its nearest rivals, and of the earliest good one.

        A periodic input fits about as well a period later. A zero trades off against the delay,
        so each of the ``leads`` adds its own best.
        """
        least, padded = self._least, np.concatenate([[np.inf], self._least, [np.inf]])
        dips = np.flatnonzero((least < padded[:-2]) & (least <= padded[2:]))
        allowed = (1 - _NEARLY_AS_GOOD) * max(energy - least.min(), 0.0)
        good = dips[least[dips] - least.min() <= allowed]
        chosen = [*good[np.argsort(least[good])[:2]].tolist(), int(good[0])]
        found = [(int(self._shapes[delay]), delay) for delay in chosen]
        order = np.argsort([left for left, _ in self._by_shape])
        rivals = [*order[1:2], *order[np.unique(order % leads, return_index=True)[1]]]
        return list(dict.fromkeys(found + [(int(k), self._by_shape[k][1]) for k in rivals]))
