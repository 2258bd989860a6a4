"""`StateSpace`: a linear model in innovations form."""

from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, ModelError
from sysident.models.linear import LinearModel, Settings
from sysident.models.modes import invariant_zeros
from sysident.models.realisation import Realisation, delayed
from sysident.models.text import matrix_lines
from sysident.numerics.arrays import Array, Complex, broadcast, real_array

_MATRICES = ("A", "B", "C", "D", "K")


class StateSpace(LinearModel, kind="StateSpace"):
    """x(t+1) = A x + B (u - u0) + K e + drift, y = y0 + C x + D (u - u0) + e.

    With ``dt=None`` the left side is dx/dt. ``K`` is the predictor's gain. ``drift`` is zero
    unless the plant integrates, and so has no equilibrium at ``u0``.

    >>> model = StateSpace([[0.9]], [[0.1]], [[1.0]], dt=0.5, u0=50, y0=80)
    >>> model.simulate([51, 51, 51])[:, 0].round(2).tolist()
    [80.0, 80.1, 80.19]
    """

    A: Array
    B: Array
    C: Array
    D: Array
    K: Array
    drift: Array

    def __init__(
        self,
        A: ArrayLike,
        B: ArrayLike | None,
        C: ArrayLike,
        D: ArrayLike | None = None,
        dt: float | None = 1.0,
        *,
        K: ArrayLike | None = None,
        drift: ArrayLike = 0.0,
        **settings: Unpack[Settings],
    ) -> None:
        A, C = np.atleast_2d(real_array("A", A), real_array("C", C))
        order, ny = len(A), len(C)
        B = np.zeros((order, 0)) if B is None else _columns("B", B)
        K = np.zeros((order, ny)) if K is None else _columns("K", K)
        nu = B.shape[-1]
        D = np.zeros((ny, nu)) if D is None else real_array("D", D)
        if D.ndim < 2 and D.size == ny * nu and 1 in (ny, nu):
            D = D.reshape(ny, nu)
        elif D.size == 1 and not D.any():
            D = np.zeros((ny, nu))
        shapes = [(order, order), (order, nu), (ny, order), (ny, nu), (order, ny)]
        for name, matrix, shape in zip(_MATRICES, (A, B, C, D, K), shapes, strict=True):
            if matrix.shape != shape:
                raise ArgumentError(
                    f"{name} has shape {matrix.shape}, but {order} states, {nu} inputs and "
                    f"{ny} outputs need shape {shape}"
                )
        super().__init__(nu, ny, dt, **settings)
        self._set(A=A, B=B, C=C, D=D, K=K, drift=broadcast("drift", drift, (order,)))

    @classmethod
    def from_realisation(
        cls, system: Realisation, dt: float | None, settings: dict[str, Any]
    ) -> Self:
        """The model of a realisation. Its taps become the ``delay``, or states where they must."""
        lags = _path_lags(system)
        if dt is not None and (lags is None or (lags != lags[0]).any()):
            system, lags = system.absorbed(system.shortest_lags), system.shortest_lags
        if lags is None:
            raise ModelError(
                "an input reaches an output by paths with different dead times, which continuous "
                "states cannot hold; use model.to_discrete(dt) first"
            )
        B, D = system.B @ system.mixing, system.D @ system.mixing
        settings = settings | {"delay": lags * (dt or 1.0)}
        return cls(system.A, B, system.C, D, dt, K=system.K, drift=system.drift, **settings)

    @property
    def order(self) -> int:
        """The number of states, besides the dead times."""
        return len(self.A)

    def _realise(self) -> Realisation:
        return delayed(self.A, self.B, self.C, self.D, self.K, self.drift, self._lags)

    def poles(self) -> Complex:
        return np.linalg.eigvals(self.A).astype(complex)

    def zeros(self) -> Complex:
        return invariant_zeros(
            delayed(self.A, self.B, self.C, self.D, self.K, self.drift, 0 * self.delay)
        )

    def to_state_space(self) -> Self:
        return self

    @property
    def parameter_vector(self) -> Array:
        """The entries of A, B, C, D and K, each row by row."""
        return np.concatenate([getattr(self, name).ravel() for name in _MATRICES])

    def with_parameter_vector(self, vector: Array) -> Self:
        shapes = {name: getattr(self, name).shape for name in _MATRICES}
        ends = np.cumsum([rows * columns for rows, columns in shapes.values()])
        parts = np.split(self._checked_vector(vector), ends)
        return self.replace(
            **{name: parts[k].reshape(shapes[name]) for k, name in enumerate(shapes)}
        )

    def equations(self) -> list[str]:
        shown = [name for name in _MATRICES if name in "AC" or getattr(self, name).any()]
        state = "x(t+1) = A x" if self.dt else "dx/dt = A x"
        state += (
            " + B u" * ("B" in shown)
            + " + K e" * ("K" in shown)
            + " + drift" * bool(self.drift.any())
        )
        lines = [f"{state},   y = C x{' + D u' * ('D' in shown)} + e,   order {self.order}"]
        return lines + [line for name in shown for line in matrix_lines(name, getattr(self, name))]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_MATRICES, "drift", "dt")} | self.settings


def _columns(name: str, value: ArrayLike) -> Array:
    array = real_array(name, value)
    return array.reshape(-1, 1) if array.ndim < 2 else array


def _path_lags(system: Realisation) -> Array | None:
    """The one lag from each input to each output, or None if some pair has several."""
    lags = np.tile(system.shortest_lags, (len(system.C), 1))
    for i, row in enumerate(lags):
        part = system.output(i)
        used = part.B.any(axis=0) | part.D.any(axis=0)
        row[system.source[used]] = system.lag[used]
        if (row[system.source[used]] != system.lag[used]).any():
            return None
    return lags
