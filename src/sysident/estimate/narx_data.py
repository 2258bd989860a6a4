"""What the polynomial and the kernel NARX fits share: rows, free runs, and the finished model."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excitation import screen
from sysident.data.preparation import prepare
from sysident.data.record import Experiments, as_experiments
from sysident.errors import check_memory
from sysident.models.narx_base import equilibrium, regressor_taps
from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.gram import run_rows
from sysident.numerics.narx_map import Map, propagate, pull_back, run_map

_CHUNK_ENTRIES = 200_000  # a chunk of regressors stays in the cache
_LEAST_CHUNK = 512  # samples
_LONGEST_RUN = 10_000  # restarting from the measurements then bounds a refinement's memory
_BLOWN_UP = 1e3  # in units of the output's standard deviation
POOR = 1.5  # a simulation loss that is clearly worse than that of a constant

Features = Callable[[Array], Array]
Piece = Array  # a stretch (time, channels) to simulate, from measured outputs


class NarxData:
    """The scaled signals, and the ``rows`` t at which the output and every regressor are known."""

    def __init__(
        self, data: Experiments, na: ArrayLike, nb: ArrayLike, nk: ArrayLike, offset: bool
    ) -> None:
        record = as_experiments(data)[0]
        self.taps = regressor_taps(record.ny, record.nu, na, nb, nk)
        self.prepared = prepared = prepare(data, offset=offset, initial="estimate")
        channels, lags = self.taps.T
        self.ny, self.width, self.history = prepared.ny, len(lags), int(lags.max())
        blocks = [(i, 0, 1) for i in range(self.ny)] + [(c, k, 1) for c, k in self.taps.tolist()]
        self.rows = run_rows(prepared.complete_runs(np.array(blocks)))
        prepared.require_rows(len(self.rows), self.width + 1)
        found = screen(prepared, int(np.bincount(channels)[self.ny :].max(initial=0)))
        prepared.warnings.extend(found.warnings(self.width, feedthrough=not lags.all()))
        self.feedback = bool(found.feedback)
        self.pieces = self.cut(self.spans(max(_LONGEST_RUN // self.ny, 1000)))

    def regressors(self, rows: Indices, signals: Array | None = None) -> Array:
        """z above a row of ones, (width + 1, len(rows)), from ``signals`` (channels, time)."""
        signals = self.prepared.signals if signals is None else signals
        z = np.ones((self.width + 1, len(rows)))
        for k, (channel, lag) in enumerate(self.taps.tolist()):
            z[k] = signals[channel].take(rows - lag)
        return z

    def chunks(self, rows: Indices, columns: int) -> Iterator[tuple[Array, Array]]:
        """The regressors and the outputs (ny, samples), in parts that suit ``columns`` features."""
        size = max(_CHUNK_ENTRIES // columns, _LEAST_CHUNK)
        for first in range(0, len(rows), size):
            part = rows[first : first + size]
            yield self.regressors(part), self.prepared.y[:, part]

    def spans(self, longest: int) -> Indices:
        """The (start, stop) of runs that cover the record, each from a complete row."""
        spans = []
        for place, stop in self.prepared.bounds.tolist():
            while (index := np.searchsorted(self.rows, place)) < len(self.rows):
                if (first := int(self.rows[index])) >= stop:
                    break
                place = min(first + longest, stop)
                spans.append((first, place))
        return np.array(spans)

    def cut(self, spans: Indices) -> list[Piece]:
        """The piece of each span, with the `history` samples before it in front."""
        signals = self.prepared.signals
        return [signals[:, first - self.history : stop].T.copy() for first, stop in spans.tolist()]

    def sample(self, count: int, parts: int) -> tuple[Indices, list[Piece]]:
        """The rows and pieces of about ``count`` samples, in ``parts`` all over the record."""
        if self.prepared.samples <= count:
            return self.rows, self.pieces
        spans = self.spans(count // parts)
        wanted = int(np.ceil(count / np.diff(spans).mean()))
        spans = spans[np.unique(np.linspace(0, len(spans) - 1, wanted).astype(int))]
        edges = np.searchsorted(self.rows, spans)
        return np.concatenate([self.rows[a:b] for a, b in edges]), self.cut(spans)

    def free_run(self, f: Map, piece: Piece, slopes: Array | None = None) -> Array:
        """The piece's signals, with simulated outputs after its first `history` samples."""
        signals = piece.copy()
        signals[self.history :, : self.ny] = np.nan
        if slopes is None:
            run_map(f, signals, self.history)
        else:
            run_map(f, signals, self.history, slopes=slopes)
        return signals

    def simulation_errors(self, f: Map, pieces: list[Piece]) -> Array:
        """Simulated less measured outputs (samples, ny), with zero where none was measured."""
        parts = [(self.free_run(f, p) - p)[self.history :, : self.ny] for p in pieces]
        errors = np.concatenate(parts)
        errors[np.isnan(errors)] = 0.0
        return errors

    def prediction_errors(self, f: Map) -> Array:
        """As `simulation_errors`, one step ahead."""
        parts = [
            run_map(f, p.copy(), self.history) - p[self.history :, : self.ny] for p in self.pieces
        ]
        return np.nan_to_num(np.concatenate(parts), posinf=_BLOWN_UP)

    def simulation_loss(self, f: Map, pieces: list[Piece] | None = None) -> float:
        """The mean square error of a free run, on a scale where predicting the mean scores one."""
        return mean_square(self.simulation_errors(f, pieces or self.pieces))

    def _linearised(self, f: Map, piece: Piece) -> tuple[Array, Array]:
        """The `regressors` along a free run, and ∂f/∂z (samples, ny, width) there."""
        slopes = np.empty((len(piece) - self.history, self.ny, self.width))
        signals = self.free_run(f, piece, slopes).T
        return self.regressors(np.arange(self.history, len(piece)), signals), slopes

    def adjoints(self, f: Map, pieces: list[Piece], errors: Array) -> Iterator[tuple[Array, Array]]:
        """Parts of the regressors along the free runs, each with the derivatives (samples, ny) of
        half the squares of the `simulation_errors` by f there.
        """
        first = 0
        for piece in pieces:
            z, slopes = self._linearised(f, piece)
            pulled, first = errors[first : first + len(slopes)].copy(), first + len(slopes)
            pull_back(self.taps, slopes, pulled)
            for low in range(0, len(pulled), _LEAST_CHUNK):
                yield z[:, low : low + _LEAST_CHUNK], pulled[low : low + _LEAST_CHUNK]

    def simulation_jacobian(self, f: Map, piece: Piece, features: Features, used: Mask) -> Array:
        """The derivatives of one piece's flat errors by the weights that ``used`` marks.

        f must be weights (ny, count) times ``features(z)``, which is (count, samples).
        """
        (owners, columns), ny, history = np.nonzero(used), self.ny, self.history
        check_memory("the refinement", 2.0 * len(piece) * ny * len(owners), "pass refine=False")
        z, slopes = self._linearised(f, piece)
        effects = np.zeros((len(piece), ny, len(owners)))
        effects[history:, owners, np.arange(len(owners))] = features(z)[columns].T
        propagate(self.taps, False, slopes, history, effects)
        effects[np.isnan(piece[:, :ny])] = 0.0
        return effects[history:].reshape(-1, len(owners))

    def settings(self, f: Map) -> dict[str, Any]:
        """The arguments that a model needs beside f's own tables, in the user's units."""
        prepared, ny, channels = self.prepared, self.ny, self.taps[:, 0]
        first = prepared.first_sample
        level = np.concatenate([equilibrium(f, first[ny:], first[:ny]), first[ny:]])
        point, (low, high) = prepared.centre + prepared.scale * level, prepared.ranges
        if (np.abs(point - (low + high) / 2) > high - low).any():  # it integrates, or runs away
            point = prepared.centre + prepared.scale * first
        return prepared.labels | {
            "taps": self.taps,
            "centre": prepared.centre[channels],
            "scale": prepared.scale[channels],
            "nu": prepared.nu,
            "dt": prepared.dt,
            "y0": point[:ny],
            "u0": point[ny:],
        }

    def doubts(self, loss: float, *, curved: bool = True) -> list[str]:
        """Warnings on two-level inputs, and on a model whose own data give this simulation loss."""
        prepared = self.prepared
        messages = [
            f"input {name!r} takes two values only, so the data say nothing about a nonlinear "
            "plant between them; test it at more levels"
            for name, signal in zip(prepared.labels["inputs"], prepared.u, strict=True)
            if curved and not ((signal > signal.min()) & (signal < signal.max())).any()
        ]
        if prepared.nu and not loss < POOR:
            messages.append(
                "the model's simulation of its own training data diverges or is far off, so use it "
                "to predict a few steps ahead only. If the plant is stable, try other lags"
            )
        return messages


def mean_square(errors: Array) -> float:
    """Of a free run's errors; infinite if it blew up."""
    bounded = errors.max() < _BLOWN_UP and errors.min() > -_BLOWN_UP
    return float(np.vdot(errors, errors)) / errors.size if bounded else np.inf


def normal_equations(jacobians: Iterable[Array], errors: Array) -> tuple[Array, Array]:
    """J'J and J'e, from J in consecutive parts, so that it is never held whole."""
    hessian, gradient, first = np.zeros(()), np.zeros(()), 0
    with np.errstate(over="ignore", invalid="ignore"):
        for part in jacobians:
            hessian = hessian + part.T @ part
            gradient = gradient + errors[first : first + len(part)] @ part
            first += len(part)
    return hessian, gradient


def error_covariance(errors: Array) -> Array:
    """The covariance (ny, ny) of `NarxData.simulation_errors`, over the measured samples."""
    counts = np.sqrt(np.maximum(np.count_nonzero(errors, axis=0), 1))
    return np.asarray(errors.T @ errors / np.outer(counts, counts))
