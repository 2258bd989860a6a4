"""Starts for a process model: a grid of lags, each tried at every dead time at once by FFT."""

import itertools

import numpy as np
from scipy import fft

from sysident.data.preparation import Prepared
from sysident.estimate.process_errors import OutputErrors
from sysident.estimate.process_paths import DELAY, ZERO, Drive, Paths, Structure
from sysident.numerics.arrays import Array, Indices, Mask, dense
from sysident.numerics.linalg import orthonormal_basis
from sysident.numerics.own_terms import ridge_solve

_LEADS = (-4.0, -1.0, -0.3, 0.0, 0.4, 1.5, 4.0)  # Tz over the sum of the lags
_NEARLY_AS_GOOD = 0.8
_FEW_INPUTS, _FEW_SAMPLES = 3, 2000
_ALIKE = 0.2  # the correlation from which two inputs can take each other's response


def lag_grid(structure: Structure, length: int) -> list[tuple[float, float, float]]:
    """(T, ζ, third lag). The lighter the damping, the closer the frequencies must lie."""
    ratios = {1.0: 2.2} if structure.poles else {1.0: np.inf}
    if structure.poles > 1:
        ratios[2.0] = 2.2
        ratios |= {} if structure.underdamped is False else {0.4: 1.6, 0.12: 1.25}
    grid: list[tuple[float, float, float]] = []
    for damping, ratio in ratios.items():
        longest = max(length / 2 * min(damping, 1 / damping), 1.0)
        times = np.geomspace(0.5, longest, int(np.log(2 * longest) / np.log(ratio)) + 1)
        thirds = (0.3, 3.0) if structure.poles > 2 and damping < 1 else (0.3,)
        grid += [(time, damping, time * third) for time, third in itertools.product(times, thirds)]
    return grid


class _Correlator:
    """Σ_t fixed[t] moving[t - d] over all stretches, for each delay d within the longest."""

    def __init__(self, bounds: Indices) -> None:
        lengths = np.ptp(bounds, axis=1)
        self._length, self._groups = int(lengths.max()), []
        octaves = np.log2(lengths).astype(int)
        for octave in np.unique(octaves).tolist():  # stretches of like length share one transform
            starts, stops = bounds[octaves == octave].T
            places = starts[:, None] + np.arange((stops - starts).max())
            size = fft.next_fast_len(2 * places.shape[1], True)
            self._groups.append((places, places < stops[:, None], size))

    def spectra(self, signals: Array) -> list[Array]:
        return [
            fft.rfft(signals.take(places, axis=1, mode="clip") * inside, size)
            for places, inside, size in self._groups
        ]

    def __call__(self, fixed: list[Array], moving: list[Array]) -> Array:
        total = np.zeros((len(fixed[0]), self._length))
        for a, b, (places, _, size) in zip(fixed, moving, self._groups, strict=True):
            count = places.shape[1]
            total[:, :count] += fft.irfft((a * b.conj()).sum(axis=1), size)[:, :count]
        return total


def alike_inputs(prepared: Prepared, structure: Structure) -> Mask:
    """(nu, nu): the pairs of inputs whose paths must be sought together.

    Among many inputs, only those correlated at some lag need be. In a short record, or through
    integrators, any responses may be alike by chance.
    """
    u = prepared.u
    if len(u) <= _FEW_INPUTS or prepared.samples <= _FEW_SAMPLES or structure.integrator:
        return np.ones((len(u), len(u)), dtype=bool)
    u, correlate = u - u.mean(axis=1, keepdims=True), _Correlator(prepared.bounds)
    spectra = correlate.spectra(u / (np.linalg.norm(u, axis=1, keepdims=True) + 1e-100))
    each = ([part[j : j + 1] for part in spectra] for j in range(len(u)))
    peaks = np.array([np.abs(correlate(spectra, one)).max(axis=1) for one in each])
    return np.asarray(np.maximum(peaks, peaks.T) + np.eye(len(u)) > _ALIKE)


class Scanner:
    """One output's scans. A response's correlation with a signal is the path's response, backward
    in time, to the input's correlation with it. So each signal is transformed once for all lags.
    """

    def __init__(self, errors: OutputErrors) -> None:
        self.errors, structure, bounds = errors, errors.structure, errors.prepared.bounds
        self._correlate, self._measured = _Correlator(bounds), errors.spans(0).used
        self._left = errors.by_stretch(bounds[:, 1]) - 1 - np.arange(len(errors.y))
        if errors.prepared.has_gaps:
            self._mask = self._correlate.spectra(dense(self._measured[None]))
        self._leads = np.array(_LEADS if structure.zero else [0.0])
        lags = np.log(lag_grid(structure, errors.length))
        self._rows = np.zeros((len(lags), len(self._leads), DELAY + 1))
        self._rows[:, :, :ZERO], self._rows[:, :, DELAY] = lags[:, None], -0.5
        self._rows[:, :, ZERO] = np.outer(
            [structure.lags(row)[0].sum() for row in lags], self._leads
        )
        self._paths = [[structure.sampled(row[None]) for row in rows] for rows in self._rows]

    def __call__(
        self, index: int, others: Array, alike: Mask, delays: Array, moving: bool
    ) -> list[Array]:
        """The best rows of parameters for one input, between the least and greatest ``delays``.

        ``others`` holds the other inputs' responses, and ``alike`` marks those that may resemble
        this one's. With ``moving`` the initial state is free.
        """
        errors, correlate = self.errors, self._correlate
        first, last = np.maximum(np.ceil(delays), 1).astype(int).tolist()
        signal = self._moves(index, moving)
        drive = Drive(signal, errors.drive.bounds, np.zeros((1, len(errors.drive.bounds))), False)
        spectrum, known = correlate.spectra(signal), self._targets(others, alike, moving)
        overlaps = dense(correlate(correlate.spectra(known), spectrum)[:, ::-1])
        energy, ranking = float(known[0] @ known[0]), _Ranking(last + 1 - first)
        for paths in self._paths:
            backward, shares = overlaps, np.zeros(0)
            if moving:
                transients = self._transients(paths[0], known[1:])
                more = correlate(correlate.spectra(transients), spectrum)[:, ::-1]
                backward, shares = np.vstack([overlaps, more]), transients @ known[0]
            for path in paths:
                cross = _filtered(path, Drive.from_zero(backward))[:, ::-1][:, first : last + 1]
                squares = self._energies(_filtered(path, drive))
                unique = squares[first : last + 1] - np.einsum("kd,kd->d", cross[1:], cross[1:])
                fit = cross[0] - shares @ cross[len(known) :] if moving else cross[0]
                explained = fit**2 / np.where(unique > 1e-9 * squares.max(), unique, np.inf)
                ranking.add(energy - shares @ shares - explained)
        # A ramp between samples acts much like a held value half a sample earlier.
        rows, earliest = self._rows.reshape(-1, DELAY + 1), first - 0.5 * (not errors.drive.ramps)
        return [
            np.append(rows[shape, :DELAY], np.clip(earliest + shift, *delays))
            for shape, shift in ranking.peaks(energy - float(shares @ shares), len(self._leads))
        ]

    def _moves(self, index: int, moving: bool) -> Array:
        """(1, time): an input less its rest, which for a ``moving`` start is taken as its mean."""
        errors = self.errors
        u, bounds, rest = errors.drive.u[index], errors.drive.bounds, errors.drive.rest[index]
        if moving:
            rest = np.add.reduceat(u, bounds[:, 0]) / np.ptp(bounds, axis=1)
        return np.asarray(u - errors.by_stretch(rest))[None]

    def _targets(self, others: Array, alike: Mask, moving: bool) -> Array:
        """y less all that is known, above a basis of the known that the input may resemble."""
        errors = self.errors
        trends = [np.ones(len(errors.y))]
        if errors.structure.integrator and moving:
            trends.append(errors.age / errors.length)
        known = np.vstack([others, *trends, errors.y])
        known[:, errors.spans(0).unused] = 0.0
        gram = known @ known.T
        target = known[-1] - ridge_solve(gram[:-1, :-1], gram[:-1, -1:])[:, 0] @ known[:-1]
        near = np.flatnonzero(np.append(alike, [True] * len(trends)))
        sizes = np.sqrt(gram.diagonal()[near, None]) + 1e-50
        return np.vstack([target, orthonormal_basis((known[near] / sizes).T).T])

    def _transients(self, path: Paths, basis: Array) -> Array:
        """Orthonormal rows for what a path's free responses add to a ``basis``."""
        errors = self.errors
        terms = np.zeros((1, errors.structure.order, errors.length))
        path.add_transients(False, path.reach(False, errors.length), np.ones(1), terms)
        laid = terms[0].take(errors.age, axis=1, mode="clip") * self._measured
        laid /= np.sqrt(np.einsum("kt,kt->k", laid, laid))[:, None] + 1e-50
        laid -= (laid @ basis.T) @ basis
        values, vectors = np.linalg.eigh(laid @ laid.T)
        return np.asarray((vectors / np.sqrt(np.maximum(values, 1e-14))).T @ laid)

    def _energies(self, response: Array) -> Array:
        """The sum of squares of a response over the measured samples, at each delay."""
        if self.errors.prepared.has_gaps:
            return np.asarray(self._correlate(self._mask, self._correlate.spectra(response**2))[0])
        squares = response[0] ** 2
        if len(squares) > self.errors.length:  # stretches count from their ends
            squares = np.bincount(self._left, squares)[self.errors.length - 1 :: -1]
        return np.cumsum(squares)[::-1]


def _filtered(path: Paths, drive: Drive) -> Array:
    """One path's response to each signal of a drive."""
    out = np.zeros(drive.u.shape)
    for k in range(len(out)):
        path.add_responses(drive, np.array([k]), np.ones(1), out[k : k + 1])
    return out


class _Ranking:
    """The best shape at each delay, and the best delay for each shape."""

    def __init__(self, delays: int) -> None:
        self._by_shape: list[tuple[float, int]] = []
        self._least, self._shapes = np.full(delays, np.inf), np.zeros(delays, dtype=np.int64)

    def add(self, left: Array) -> None:
        """``left`` is the energy that this shape leaves unexplained at each delay."""
        self._shapes[left < self._least] = len(self._by_shape)
        np.minimum(self._least, left, out=self._least)
        self._by_shape.append((left.min(), int(left.argmin())))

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
