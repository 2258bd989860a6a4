"""`LSSVM`: the online least-squares support vector machine, with a fixed budget of points."""

from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, check_count, check_option, check_positive
from sysident.models.narx_base import MOST_REGRESSORS
from sysident.numerics import support
from sysident.numerics.arrays import Array, broadcast, real_array
from sysident.numerics.support import COUNT, GAMMA, RULES, UPDATES, Support
from sysident.recursive.resumable import Resumable
from sysident.recursive.samples import Run, sample_array

LARGEST_BUDGET, LARGEST_GAMMA = 5000, 1e10
# Closed-loop regressors are nearly collinear. Shrinking their weights can lose an unstable plant.
_FREE_LINEAR = 1e3

Kernel = Literal["linear+rbf", "rbf", "linear"]
Prune = Literal["redundant", "oldest", "alpha", "loo"]


class LSSVM(Resumable, kind="recursive.LSSVM"):
    """f(x) = Σ α K(x, point) + b, with (K + I/γ) α + b = y and Σ α = 0 on the kept points.

    K = z·z' + ``rbf_weight`` exp(-|z - z'|²/2σ²) with z = x / ``scale``; ``kernel`` may keep one
    part only. ``scale="auto"`` is half the range of the kept points, and weights the linear part by
    1,000, which leaves it almost free. Past ``budget`` points, each new one displaces the one that
    ``prune`` picks:

    - "redundant": the oldest; but while nothing new happens, the oldest that others repeat.
    - "oldest", which forgets the plant during a steady spell.
    - "alpha" (the smallest |α|) or "loo" (the smallest leave-one-out residual). These suit a
      function that does not change, because they keep what a change has made wrong.

    An update costs O(budget²). The first sample fixes the numbers of regressors and outputs.

    >>> svm = LSSVM(sigma=0.5, gamma=1e6, budget=30)
    >>> for x in np.random.default_rng(0).uniform(0, 3, 100):
    ...     error = svm.update([x], np.sin(x))
    >>> svm.predict([[1.0], [2.0]]).round(2).tolist()
    [0.84, 0.91]
    """

    def __init__(
        self,
        *,
        sigma: float = 1.0,
        gamma: float = 1e3,
        budget: int = 200,
        kernel: Kernel = "linear+rbf",
        prune: Prune = "redundant",
        rbf_weight: float = 1.0,
        scale: ArrayLike | Literal["auto"] = 1.0,
    ) -> None:
        check_option("kernel", kernel, get_args(Kernel))
        check_option("prune", prune, RULES)
        if check_positive("gamma", gamma) > LARGEST_GAMMA:
            raise ArgumentError(f"gamma is {gamma:g}; rounding error swamps 1/gamma past 1e10")
        if isinstance(scale, str):
            check_option("scale", scale, ("auto",))
        elif ((scale := real_array("scale", scale)) <= 0).any():
            raise ArgumentError('scale must be "auto", or positive numbers')
        self._given: dict[str, Any] = {
            "sigma": check_positive("sigma", sigma),
            "gamma": float(gamma),
            "budget": check_count("budget", budget, 2, LARGEST_BUDGET),
            "kernel": kernel,
            "prune": prune,
            "rbf_weight": check_positive("rbf_weight", rbf_weight),
            "scale": scale,
        }
        self.state, self._width = support.new_support(0, 0, 1), 0

    def allocate(self, width: int, outputs: int) -> None:
        """Start empty, for so many regressors and outputs."""
        check_count("the number of regressors", width, 1, MOST_REGRESSORS)
        check_count("the number of outputs", outputs, 1, MOST_REGRESSORS)
        given, automatic = self._given, isinstance(self._given["scale"], str)
        state = support.new_support(given["budget"], width, outputs)
        state.frame[1] = 1.0 if automatic else broadcast("scale", given["scale"], (width,))
        linear = _FREE_LINEAR if automatic else 1.0
        parts = (
            linear * ("linear" in given["kernel"]),
            given["rbf_weight"] * ("rbf" in given["kernel"]),
        )
        rule = RULES.index(given["prune"])
        state.dials[GAMMA:] = given["gamma"], given["sigma"], *parts, rule, automatic
        self.state, self._width = state, width
        self._x, self._y, self._errors = np.zeros((1, width)), *np.zeros((2, 1, outputs))

    def __len__(self) -> int:
        return int(self.state.dials[COUNT])

    @property
    def points(self) -> Array:
        """The kept regressors (count, width), oldest first."""
        return self.state.samples[: self._width, : len(self)].T.copy()

    @property
    def targets(self) -> Array:
        """Their outputs, (count,) or (count, outputs)."""
        return self._shown(self.state.samples[self._width :, : len(self)].T)

    @property
    def alpha(self) -> Array:
        """Their weights, shaped like `targets`."""
        return self._shown(self.state.weights[:, : len(self)].T)

    @property
    def bias(self) -> Any:
        """b, a number or one for each output."""
        state = self.state
        points = self.points / state.frame[1] - state.frame[0] / state.frame[1]
        slopes = state.dials[support.LINEAR] * state.weights[:, : len(self)] @ points
        return self._shown((state.bias - slopes @ (state.frame[0] / state.frame[1]))[None])[0]

    @property
    def scale(self) -> Array:
        """What each regressor is divided by at present."""
        return np.array(self.state.frame[1])

    def _shown(self, table: Array) -> Array:
        return np.array(table[:, 0] if table.shape[1] == 1 else table)

    def update(self, x: ArrayLike, y: ArrayLike) -> Any:
        """Learn one sample, and return its error from before. One with a NaN is skipped."""
        regressors, outputs = sample_array("x", x), sample_array("y", y)
        if regressors.ndim > 1 or outputs.ndim > 1:
            raise ArgumentError(
                f"x has shape {regressors.shape} and y {outputs.shape}; pass one sample, or use run"
            )
        self._expect(regressors.size, outputs.size)
        self._x[0], self._y[0] = regressors, outputs
        support.learn(self.state, self._x, self._y, self._errors)
        return self._errors.item() if outputs.size == 1 else self._errors[0].copy()

    def run(self, X: ArrayLike, Y: ArrayLike) -> Run:
        """`update` for each row of X (N, width) and Y (N,) or (N, outputs)."""
        rows, outputs = self._rows(X), sample_array("Y", Y)
        if outputs.ndim not in (1, 2) or len(outputs) != len(rows):
            raise ArgumentError(
                f"Y has shape {outputs.shape}; X has {len(rows)} rows, so it needs as many"
            )
        table = outputs[:, None] if outputs.ndim == 1 else outputs
        self._expect(rows.shape[1], table.shape[1])
        errors = np.empty(table.shape)
        support.learn(self.state, rows, table, errors)
        return Run(errors.reshape(outputs.shape))

    def predict(self, X: ArrayLike) -> Array:
        """f for each row of X (N, width), as (N,) or (N, outputs). It is zero before any data."""
        rows = self._rows(X)
        values = np.zeros((len(rows), len(self.state.bias)))
        if self._width:
            self._expect(rows.shape[1], values.shape[1])
            support.predict(self.state, rows, values)
        values[~np.isfinite(rows).all(axis=1)] = np.nan
        return self._shown(values)

    def _rows(self, X: ArrayLike) -> Array:
        """A 1-D array is one sample, unless there is one regressor only."""
        rows = sample_array("X", X)
        if rows.ndim > 2:
            raise ArgumentError(f"X has shape {rows.shape}; pass shape (N, regressors)")
        return rows if rows.ndim == 2 else rows.reshape((1, -1) if self._width > 1 else (-1, 1))

    def _expect(self, width: int, outputs: int) -> None:
        if not self._width:
            self.allocate(width, outputs)
        elif width != self._width or outputs != len(self.state.bias):
            raise ArgumentError(
                f"the machine has {self._width} regressors and {len(self.state.bias)} outputs, "
                f"but was given {width} and {outputs}"
            )

    def _settings(self) -> dict[str, Any]:
        return dict(self._given)

    def to_dict(self) -> dict[str, Any]:
        tables = {name: table.copy() for name, table in self.state._asdict().items()}
        return {"settings": self._settings(), "memory": tables}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        machine, saved = cls(**fields["settings"]), fields["memory"]
        if saved["frame"].shape[1]:
            machine.allocate(saved["frame"].shape[1], len(saved["bias"]))
            machine.restore(saved)
        return machine

    def restore(self, saved: dict[str, Array]) -> None:
        """Take saved tables, checked so that compiled code never sees a wrong shape or count."""
        state = self.state
        for name in Support._fields[:-1]:
            table = getattr(state, name)
            table[...] = real_array(name, saved[name]).reshape(table.shape)
        for dial, most in ((COUNT, len(state.factor) - 1), (UPDATES, 2**53)):
            state.dials[dial] = check_count("a saved count", int(saved["dials"][dial]), 0, most)
