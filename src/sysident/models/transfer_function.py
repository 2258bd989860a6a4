"""`TransferFunction`: continuous-time ratios of polynomials, with exact dead times."""

from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import block_diag

from sysident.data.record import Hold
from sysident.errors import ArgumentError, ModelError
from sysident.models.coefficients import coefficient_array, first_nonzero
from sysident.models.linear import LinearModel, Settings
from sysident.models.modes import equilibrated
from sysident.models.realisation import Realisation, stack_outputs
from sysident.models.text import polynomial_text
from sysident.numerics.arrays import Array, Complex, broadcast


class TransferFunction(LinearModel, kind="TransferFunction"):
    """y - y0 = num(s)/den(s) e^(-delay s) (u - u0), in descending powers of s.

    With one input and one output ``num`` and ``den`` are 1-D. Otherwise they are indexed
    [output, input] and padded with leading zeros; one ``den`` may serve all. ``drift`` is zero
    unless the plant integrates: it is then a constant added to the numerator of each output's
    slowest path.

    >>> plant = TransferFunction([2], [10, 1], delay=3.4)
    >>> plant.to_discrete(1.0).B.round(4).tolist()
    [0.0, 0.0, 0.0, 0.0, 0.1165, 0.0739]
    """

    num: Array
    den: Array
    drift: Array

    def __init__(
        self,
        num: ArrayLike,
        den: ArrayLike,
        *,
        drift: ArrayLike = 0.0,
        **settings: Unpack[Settings],
    ) -> None:
        top = coefficient_array("num", num, 3, pad_left=True)
        bottom = coefficient_array("den", den, 3, pad_left=True)
        ny, nu, _ = top.shape
        if not top.size:
            raise ArgumentError(f"num has shape {top.shape}; it needs an input and an output")
        bottom = broadcast("den", bottom, (ny, nu, bottom.shape[2]))
        if not bottom.any(axis=2).all():
            raise ArgumentError("den is zero")
        lengths = [(p.shape[2] - first_nonzero(p)) * p.any(axis=2) for p in (top, bottom)]
        if (lengths[0] > lengths[1]).any():
            raise ArgumentError(
                "num has a higher degree than den, so the model cannot be simulated"
            )
        super().__init__(nu, ny, None, **settings)
        if ny == nu == 1:
            top, bottom = top[0, 0], bottom[0, 0]
        self._set(num=top, den=bottom, drift=broadcast("drift", drift, (ny,)))

    @property
    def order(self) -> int:
        """The number of poles, over all paths."""
        return self.realisation.order

    def path(self, output: int, source: int) -> tuple[Array, Array]:
        """The numerator and denominator from one input to one output, without padding."""
        num, den = (p.reshape(self.ny, self.nu, -1)[output, source] for p in (self.num, self.den))
        return np.trim_zeros(num, "f") if num.any() else np.zeros(1), np.trim_zeros(den, "f")

    def _realise(self) -> Realisation:
        return equilibrated(stack_outputs([self._realise_output(i) for i in range(self.ny)]))

    def _realise_output(self, output: int) -> Realisation:
        """The observer form of each path; paths with the same denominator share their states."""
        paths = [self.path(output, j) for j in range(self.nu)]
        blocks: dict[bytes, tuple[Array, Array, Array]] = {}
        D, slowest = np.zeros((1, self.nu)), slowest_denominator([den for _, den in paths])
        for j, (num, den) in enumerate(paths):
            monic, order = den / den[0], len(den) - 1
            A = np.eye(order, k=1) - np.outer(monic[1:], np.eye(1, order))
            empty = (A, np.zeros((order, self.nu)), np.zeros(order))
            _, B, drift = blocks.setdefault(monic.tobytes(), empty)
            num = np.pad(num / den[0], (order + 1 - len(num), 0))
            D[0, j], B[:, j] = num[0], num[1:] - num[0] * monic[1:]
            if j == slowest and order:
                drift[-1] = self.drift[output] / den[0]
        As, Bs, drifts = zip(*blocks.values(), strict=True)
        C = np.hstack([np.eye(1, len(A)) for A in As])
        matrices = block_diag(*As), np.vstack(Bs), C, D, np.zeros((C.size, self.ny))
        return Realisation(
            *matrices, np.concatenate(drifts), np.arange(self.nu), self.delay[output], self.nu
        )

    def zeros(self) -> Complex:
        if self.num.ndim == 1:
            return np.roots(self.num).astype(complex)
        return super().zeros()

    def _response_at(self, exponents: Complex) -> Complex:
        response = np.exp(-exponents[:, None, None] * self.delay)
        with np.errstate(divide="ignore", invalid="ignore"):
            for i, j in np.ndindex(self.ny, self.nu):
                num, den = self.path(i, j)
                response[:, i, j] *= np.polyval(num, exponents) / np.polyval(den, exponents)
        return np.asarray(response)

    def to_transfer_function(self) -> TransferFunction:
        return self

    def to_discrete(self, dt: float, *, hold: Hold = "zero") -> LinearModel:
        """The exact samples: a `Polynomial` for one path, or else a `StateSpace`.

        A `StateSpace` is also returned when coefficients in z would move the poles.
        """
        model = super().to_discrete(dt, hold=hold)
        try:
            return model.to_polynomial() if self.ny == self.nu == 1 else model
        except ModelError:
            return model

    @property
    def parameter_vector(self) -> Array:
        """The entries of ``num`` and then of ``den``."""
        return np.concatenate([self.num.ravel(), self.den.ravel()])

    def with_parameter_vector(self, vector: Array) -> Self:
        num, den = np.split(self._checked_vector(vector), [self.num.size])
        return self.replace(num=num.reshape(self.num.shape), den=den.reshape(self.den.shape))

    def equations(self) -> list[str]:
        lines = []
        for i, j in np.ndindex(self.ny, self.nu):
            num, den = (polynomial_text(p, variable="s") for p in self.path(i, j))
            delay = f" exp(-{self.delay[i, j]:.4g} s)" if self.delay[i, j] else ""
            lines.append(f"{self.inputs[j]} -> {self.outputs[i]}: ({num}) / ({den}){delay}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {"num": self.num, "den": self.den, "drift": self.drift} | self.settings


def slowest_denominator(denominators: list[Array]) -> int:
    """The index of the polynomial in s with the root closest to zero."""
    return int(np.argmin([np.abs(np.roots(den)).min(initial=np.inf) for den in denominators]))
