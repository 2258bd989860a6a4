"""EM for a hidden-Markov switching regression: the search for modes, from many starts."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array, Mask
from sysident.numerics.markov import Posterior, smooth_chain, transition_matrix

NOISE_FLOOR = 1e-13  # of the outputs' variance: below it, Gram matrices hold only rounding
_SEARCH_SAMPLES, _SEARCH_PIECES = 6000, 60
_ROUGH_ITERATIONS, _MOST_ITERATIONS = 12, 200
_QUANTUM_SAMPLES, _FEWEST_LEVELS = 100_000, 12


class Chain(NamedTuple):
    """``laws`` (modes, ny, regressors) and ``noises``, with the modes' posterior under them.

    ``loss`` is -2 ln(likelihood), plus BIC's penalty if the modes have noises of their own.
    """

    laws: Array
    noises: Array
    transitions: Array
    posterior: Posterior
    loss: float


class NoiseLimits(NamedTuple):
    """The ``least`` variance of each output, and the most ``coefficients`` that one has."""

    least: Array
    coefficients: int

    @classmethod
    def of(cls, y: Array, free: Mask) -> NoiseLimits:
        """A quantised output often repeats exactly, which must not pass for a noise-free mode."""
        least = np.full(len(y), NOISE_FLOOR)
        for output, signal in enumerate(y[:, :_QUANTUM_SAMPLES]):
            steps = np.diff(np.sort(signal[~np.isnan(signal)]))
            rises = steps[steps > 1e-9]
            if _FEWEST_LEVELS <= len(rises) < 0.8 * len(steps):
                least[output] += rises.min() ** 2 / 3
        return cls(least, int(free.sum(axis=1).max()))

    def noises(self, spread: Array, counts: Array) -> tuple[Array, float]:
        """Noise covariances from sums of squares (modes, ny, ny), and the penalty they incur.

        The modes share one unless BIC prefers one each. Even then a mode with hardly more samples
        than coefficients leans on the shared one, or it would fit them exactly and win.
        """
        (modes, ny, _), samples = spread.shape, counts.sum()
        shared = spread.sum(axis=0) / samples
        lean = (1 / (1 + (counts / (2 * self.coefficients + 2)) ** 4))[:, None, None]
        own = (1 - lean) * spread / (counts[:, None, None] + 1e-9) + lean * shared
        both = np.concatenate([own, shared[None]])
        diagonal = np.einsum("kii->ki", both)
        np.maximum(diagonal * (1 + 1e-9), self.least, out=diagonal)
        levels = np.linalg.slogdet(both)[1]
        penalty = (modes - 1) * ny * (ny + 1) / 2 * float(np.log(samples))
        if samples * levels[-1] - counts @ levels[:-1] > penalty:
            return both[:-1], penalty
        return both[[-1] * modes], 0.0


class SwitchingRegression:
    """``columns`` (regressors + ny, N) holds the regressors and then the outputs.

    It is zero at the samples that are not ``usable``. ``free`` (ny, regressors) marks each
    output's own regressors, and ``starts`` the first sample of each stretch.
    """

    def __init__(
        self, columns: Array, usable: Mask, starts: Mask, free: Mask, limits: NoiseLimits
    ) -> None:
        self.columns, self.usable, self.starts, self.free = columns, usable, starts, free
        self.size, self.ny, self.width = len(usable), len(free), free.shape[1]
        self.limits, self.coefficients = limits, limits.coefficients
        self._pairs = free[:, :, None] & free[:, None, :]
        self._present = usable.astype(float)

    def best(
        self, modes: int, starts: int, rng: np.random.Generator, fewer: Chain | None = None
    ) -> Chain:
        """The best chain from random starts, and from a chain with one mode ``fewer``."""
        if modes == 1:
            return self.descend(self._weighted(np.ones((1, self.size)), np.ones((1, 1))), 1, 1.0)
        part, tolerance = self._excerpt(), max(0.02, 1e-5 * self.size)
        seeds = itertools.islice(part._seeds(modes, rng), starts)
        rough = (part.descend(seed, _ROUGH_ITERATIONS, 1.0) for seed in seeds)
        found = min(rough, key=lambda chain: chain.loss)
        if part is not self:
            found = self._scored(*part.descend(found, _MOST_ITERATIONS, 0.1)[:3], 0.0)
        rivals = [found]
        if fewer is not None:
            grown = self._from_laws(self._with_worst(fewer.laws, None, 3))
            rivals.append(self.descend(grown, _ROUGH_ITERATIONS, 50 * tolerance))
        return self.descend(min(rivals, key=lambda chain: chain.loss), _MOST_ITERATIONS, tolerance)

    def descend(self, chain: Chain, iterations: int, tolerance: float) -> Chain:
        """Iterate EM until a step gains less than ``tolerance``."""
        for iteration in range(iterations):
            posterior = chain.posterior
            moved = self._weighted(posterior.chances, transition_matrix(posterior.counts))
            gain, chain = chain.loss - moved.loss, moved
            # From a random start the modes are alike at first, and part only slowly.
            if gain < tolerance and iteration >= min(3, iterations - 1):
                break
        return chain

    def _grams(self, weights: Array) -> Array:
        return np.array([(self.columns * weight) @ self.columns.T for weight in weights])

    def _solve(self, grams: Array) -> tuple[Array, Array]:
        """Each output's least-squares law for each Gram matrix, and the errors' sums of squares."""
        width = self.width
        ridge = 1e-14 * grams.trace(axis1=1, axis2=2) + 1e-20
        matrices = grams[:, None, :width, :width] * self._pairs
        matrices += ridge[:, None, None, None] * np.eye(width)
        right = grams[:, width:, :width, None] * self.free[:, :, None]
        laws = np.asarray(np.linalg.solve(matrices, right)[..., 0], dtype=np.float64)
        errors = self._error_maps(laws)
        spread = errors @ grams @ errors.transpose(0, 2, 1)
        diagonal = np.einsum("kii->ki", spread)
        np.abs(diagonal, out=diagonal)  # rounding can take an exact fit below zero
        return laws, spread

    def _error_maps(self, laws: Array) -> Array:
        maps = np.empty((len(laws), self.ny, self.width + self.ny))
        maps[:, :, : self.width], maps[:, :, self.width :] = -laws, np.eye(self.ny)
        return maps

    def _weighted(self, chances: Array, transitions: Array) -> Chain:
        laws, spread = self._solve(self._grams(chances))
        noises, penalty = self.limits.noises(spread, chances @ self._present)
        return self._scored(laws, noises, transitions, penalty)

    def _scored(self, laws: Array, noises: Array, transitions: Array, penalty: float) -> Chain:
        values, vectors = np.linalg.eigh(noises)
        values = np.maximum(values, NOISE_FLOOR)
        whiten = (vectors / np.sqrt(values)[:, None]).transpose(0, 2, 1) @ self._error_maps(laws)
        scores = self._squares(whiten)
        scores += np.log(values).sum(axis=1)[:, None]
        scores *= -0.5 * self._present
        posterior = smooth_chain(scores, transitions, self.starts)
        return Chain(laws, noises, transitions, posterior, penalty - 2 * posterior.log_likelihood)

    def _squares(self, maps: Array) -> Array:
        errors = (maps.reshape(-1, maps.shape[2]) @ self.columns).reshape(len(maps), self.ny, -1)
        return np.asarray(np.einsum("kot,kot->kt", errors, errors))

    def _excerpt(self) -> SwitchingRegression:
        """Pieces from all over a long record: enough to rank the starts."""
        if self.usable.sum() <= 2 * _SEARCH_SAMPLES:
            return self
        length, usable = _SEARCH_SAMPLES // _SEARCH_PIECES, np.flatnonzero(self.usable)
        firsts = np.linspace(0, len(usable) - length, _SEARCH_PIECES).astype(int)
        rows = usable[(firsts[:, None] + np.arange(length)).ravel()]
        starts = self.starts[rows]
        starts[::length] = True
        return SwitchingRegression(
            self.columns.take(rows, 1), self.usable[rows], starts, self.free, self.limits
        )

    def _seeds(self, modes: int, rng: np.random.Generator) -> Iterator[Chain]:
        """Starts for modes that last, from laws fitted to windows; and for modes that do not."""
        uniform = np.full((modes, modes), 1 / modes)
        for kind in itertools.cycle(("long", "samples", "short", "samples")):
            if kind == "samples":
                labels = rng.integers(modes, size=self.size)
                scattered = self._weighted(np.eye(modes)[:, labels], uniform)
                # Spread the laws apart, or EM would take many steps to do so.
                mean = scattered.laws.mean(axis=0)
                factor = np.sqrt(self.size / (modes * 4 * self.coefficients))
                laws = mean + max(factor, 1.0) * (scattered.laws - mean)
                yield self._scored(laws, scattered.noises / 2, uniform, 0.0)
            else:
                laws = np.zeros((0, self.ny, self.width))
                for _ in range(modes):
                    laws = self._with_worst(laws, rng, 4 if kind == "long" else 2)
                yield self._from_laws(laws)

    def _with_worst(self, laws: Array, rng: np.random.Generator | None, windows: int) -> Array:
        """One more law, from the window that the others fit worst, or one drawn by its misfit."""
        rows = np.flatnonzero(self.usable)
        length = min(windows * self.coefficients + 2, len(rows))
        misfit = np.ones(len(rows))
        if len(laws):
            misfit = self._squares(self._error_maps(laws)).min(axis=0)[rows]
        sums = np.cumsum(np.append(0.0, misfit))
        odds = (sums[length:] - sums[:-length]) ** 2
        if rng is None:
            first = int(odds.argmax())
        else:
            totals = np.cumsum(odds)
            first = int(np.searchsorted(totals, rng.random() * totals[-1]))
        window = self.columns[:, rows[first : first + length]]
        return np.concatenate([laws, self._solve((window @ window.T)[None])[0]])

    def _from_laws(self, laws: Array) -> Chain:
        modes = len(laws)
        squares = self._squares(self._error_maps(laws)).min(axis=0)
        level = 2 * squares.sum() / (self.usable.sum() * self.ny)
        noises = np.tile(level * np.eye(self.ny), (modes, 1, 1))
        return self._scored(laws, noises, 0.9 * np.eye(modes) + 0.1 / modes, 0.0)
