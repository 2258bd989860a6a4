"""The hidden layer of a time-varying network, and the network's run along a trial."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from sysident.data.record import Data, Experiments, as_experiments
from sysident.errors import DataError, LimitError, check_count, check_option
from sysident.numerics.arrays import Array, Indices, dense
from sysident.numerics.compiled import kernel

Kind = Literal["polynomial", "sigmoid", "gaussian", "linear"]
KINDS = ("polynomial", "sigmoid", "gaussian", "linear")
MOST_FEATURES, HIGHEST_DEGREE = 500, 12
_SIGMOID, _GAUSSIAN = KINDS.index("sigmoid"), KINDS.index("gaussian")


class Features(NamedTuple):
    """Functions of the regressors x, which ``taps`` gives as (channel, lag).

    Each row of ``table`` is one feature. For "polynomial" and "linear" it holds the degrees of a
    product of Chebyshev polynomials, and for "sigmoid" the powers of a product of tanh(x/2).
    For "gaussian" the first features are linear, and the later rows are the centres of bumps.
    """

    kind: int
    taps: Indices
    table: Array
    width: float

    @property
    def history(self) -> int:
        """The longest lag."""
        return int(self.taps[:, 1].max())

    @property
    def excess(self) -> Array:
        """How nonlinear each feature is, as (count, groups): its degree above 1.

        That is shared out among the regressors by their powers. Bumps form one group.
        """
        if self.kind == _GAUSSIAN:
            return (np.arange(len(self.table)) > len(self.taps))[:, None].astype(np.float64)
        degrees = np.maximum(self.table.sum(axis=1, keepdims=True), 1.0)
        return np.asarray(self.table * (1 - 1 / degrees))

    def evaluate(self, signals: Array, times: Indices) -> Array:
        """The features (len(times), trials, count) of scaled ``signals`` (trials, channels, N)."""
        x = signals[:, self.taps[:, 0], times[:, None] - self.taps[:, 1]].swapaxes(0, 1)
        out = np.empty((*x.shape[:2], len(self.table)))
        _evaluate(self, dense(x).reshape(-1, len(self.taps)), out.reshape(-1, len(self.table)))
        return out


def feature_count(regressors: int, degree: int) -> int:
    """The number of products of so many regressors, up to a total degree."""
    return math.comb(regressors + degree, degree)


def make_features(kind: str, taps: Indices, degree: int) -> Features:
    """All products up to a total ``degree``; or as many features, of which most are bumps."""
    check_option("features", kind, KINDS)
    degree, size = check_count("degree", degree, 1, HIGHEST_DEGREE), len(taps)
    count = feature_count(size, 1 if kind == "linear" else degree)
    if count > MOST_FEATURES:
        raise LimitError(
            f"{size} regressors at degree {degree} give {count:,} features, past the limit of "
            f"{MOST_FEATURES}; lower the degree or the orders"
        )
    table = np.array(
        [
            np.bincount(np.array(factors, dtype=np.int64), minlength=size)
            for total in range(1 + (1 if kind in ("linear", "gaussian") else degree))
            for factors in itertools.combinations_with_replacement(range(size), total)
        ],
        dtype=np.float64,
    )
    bumps = count - len(table)
    table = np.vstack([table, 2 * _even_points(bumps, size) - 1])
    width = 7.5 * math.sqrt(size) / (1 + bumps ** (1 / size))
    return Features(KINDS.index(kind), np.array(taps, dtype=np.int64, order="C"), table, width)


def _even_points(count: int, size: int) -> Array:
    """Points spread over the unit cube, in steps of the powers of a generalised golden ratio."""
    ratio = 2.0
    for _ in range(40):
        ratio = (1 + ratio) ** (1 / (size + 1))
    return np.asarray((0.5 + np.outer(np.arange(count), ratio ** -np.arange(1.0, size + 1))) % 1)


def as_trials(trials: Experiments) -> Sequence[Data]:
    """The records, if they are equally long."""
    records = as_experiments(trials)
    for number, record in enumerate(records, start=1):
        if len(record) != len(records[0]):
            raise DataError(
                f"trial {number} has {len(record)} samples but the first has {len(records[0])}; "
                "trials must be equally long and start together, so cut them to "
                f"trial[:{min(map(len, records))}], or pad the short ones with NaN"
            )
    return records


@kernel
def _fill(features: Features, x: Array, factors: Array, out: Array) -> None:
    """The features of one regressor vector. ``factors`` (len(x), degrees) is scratch."""
    kind, _, table, width = features
    for j in range(len(x)):
        base = math.tanh(x[j] / 2) if kind == _SIGMOID else x[j]
        factors[j, 0], factors[j, 1] = 1.0, base
        for k in range(2, factors.shape[1]):
            factors[j, k] = base * factors[j, k - 1]
            if kind != _SIGMOID:
                factors[j, k] = 2 * factors[j, k] - factors[j, k - 2]
    for i in range(len(table)):
        if kind == _GAUSSIAN and i > len(x):
            distance = 0.0
            for j in range(len(x)):
                distance += (x[j] - table[i, j]) ** 2
            out[i] = math.exp(-0.5 * distance / width**2)
        else:
            product = 1.0
            for j in range(len(x)):
                product *= factors[j, int(table[i, j])]
            out[i] = product


@kernel
def _evaluate(features: Features, x: Array, out: Array) -> None:
    factors = np.zeros((x.shape[1], HIGHEST_DEGREE + 1))
    for row in range(len(x)):
        _fill(features, x[row], factors, out[row])


@kernel
def run_network(
    features: Features, weights: Array, signals: Array, low: int, steps: int, out: Array
) -> None:
    """Predict into ``out`` (ny, N) from sample ``low`` on, ``steps`` ahead; with 0, run freely.

    ``weights`` is (N, ny, features). In ``signals``, a missing output is replaced by its
    prediction. A free run uses the measured outputs only to start again after a missing input.
    """
    taps, size, ny = features.taps, signals.shape[1], len(out)
    x, phi = np.zeros(len(taps)), np.zeros(weights.shape[2])
    factors, ahead = np.zeros((len(taps), HIGHEST_DEGREE + 1)), np.zeros((ny, size))
    for first in range(low, size):
        stop = min(first + max(steps, 1), size)
        for t in range(first, stop):
            known = True
            for j in range(len(taps)):
                channel, earlier = taps[j, 0], t - taps[j, 1]
                foreseen = channel < ny and earlier >= first
                x[j] = ahead[channel, earlier] if foreseen else signals[channel, earlier]
                known = known and not math.isnan(x[j])
            _fill(features, x, factors, phi)
            for o in range(ny):
                total = 0.0
                for i in range(len(phi)):
                    total += weights[t, o, i] * phi[i]
                ahead[o, t] = math.nan if not known else total if math.isfinite(total) else math.inf
                if first == low or t == first + max(steps, 1) - 1:
                    out[o, t] = ahead[o, t]
        for o in range(ny):
            if math.isnan(signals[o, first]) or (steps == 0 and not math.isnan(ahead[o, first])):
                signals[o, first] = ahead[o, first]
            if math.isnan(signals[o, first]) and first > 0:
                signals[o, first] = signals[o, first - 1]
