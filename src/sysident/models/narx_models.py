"""`NARXModel` and `KernelNARXModel`: polynomial and kernel functions of lagged signals."""

from collections import Counter
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError
from sysident.models.narx_base import NonlinearARX, Point, whole_numbers
from sysident.numerics.arrays import Array, broadcast, real_array
from sysident.numerics.narx_map import Map, affine_terms, polynomial_map

_MOST_TERMS_SHOWN = 15


def _frame(centre: ArrayLike, scale: ArrayLike, width: int) -> Array:
    return np.array([broadcast("centre", centre, (width,)), broadcast("scale", scale, (width,))])


def _table(name: str, value: ArrayLike, rows: int | None, columns: int | None) -> Array:
    table = np.atleast_2d(real_array(name, value))
    shape = (len(table) if rows is None else rows, table.shape[1] if columns is None else columns)
    if table.shape != shape or (rows is None and not len(table)):
        raise ArgumentError(f"{name} has shape {table.shape}; it needs shape {shape}")
    return table


class NARXModel(NonlinearARX, kind="NARXModel"):
    """y(t) = Σ coefficient · monomial(z), with z = (x - ``centre``) / ``scale``.

    Each row of ``monomials`` lists a term's factors as places in (z, 1), and ``coefficients`` is
    (ny, terms). `terms` gives them by name.

    >>> model = NARXModel([(0, 1), (1, 1)], [(0, 2), (1, 1)], [0.5, 2.0], nu=1)
    >>> model.terms
    {'y': {'y(t-1)': 0.5, 'u(t-1)^2': 2.0}}
    >>> model.simulate([1, 1, 1]).ravel().tolist()
    [0.0, 2.0, 3.0]
    """

    def __init__(
        self,
        taps: ArrayLike,
        monomials: ArrayLike,
        coefficients: ArrayLike,
        *,
        nu: int,
        centre: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        **point: Unpack[Point],
    ) -> None:
        taps = whole_numbers("taps", taps, 2)
        terms = whole_numbers("monomials", monomials, None, len(taps))
        table = _table("coefficients", coefficients, None, len(terms))
        f = polynomial_map(taps, terms, table)._replace(frame=_frame(centre, scale, len(taps)))
        super().__init__(f, nu, **point)

    @property
    def terms(self) -> dict[str, dict[str, float]]:
        """For each output, the coefficient of each term, in the signals' own units.

        The factors are deviations from `centre`, which is zero after a fit with ``offset=False``.
        """
        f, names = self.map, self.regressors
        sizes = np.append(f.frame[1], 1.0)[f.terms].prod(axis=1)
        texts = []
        for factors in f.terms.tolist():
            powers = Counter(k for k in factors if k < len(names))
            texts.append(" ".join(names[k] + f"^{n}" * (n > 1) for k, n in powers.items()) or "1")
        return {
            output: {text: value for text, value in zip(texts, row.tolist(), strict=True) if value}
            for output, row in zip(self.outputs, f.coefficients / sizes, strict=True)
        }

    @property
    def centre(self) -> dict[str, float]:
        """The value that is subtracted from each regressor."""
        return dict(zip(self.regressors, self.map.frame[0].tolist(), strict=True))

    @property
    def parameter_vector(self) -> Array:
        """The coefficients in use, output by output, for the scaled regressors."""
        return np.asarray(self.map.coefficients[self.map.coefficients != 0])

    def with_parameter_vector(self, vector: Array) -> Self:
        coefficients = self.map.coefficients.copy()
        coefficients[coefficients != 0] = vector
        return self.replace(coefficients=coefficients)

    def equations(self) -> list[str]:
        lines = []
        for output, terms in self.terms.items():
            shown = [
                f"{'-' if value < 0 else '+'} {abs(value):.4g}" + f" {name}" * (name != "1")
                for name, value in terms.items()
            ]
            if len(shown) > _MOST_TERMS_SHOWN:
                shown[_MOST_TERMS_SHOWN:] = [f"+ ... ({len(terms)} terms in all)"]
            lines.append(f"{output}(t) = {' '.join(shown).removeprefix('+ ') or 0}")
        names = self.outputs + self.inputs
        levels = dict(zip(self.map.taps[:, 0].tolist(), self.map.frame[0], strict=True))
        if any(levels.values()):
            listed = ", ".join(f"{names[c]} = {level:.6g}" for c, level in levels.items())
            lines.append(f"on the right, signals are deviations from {listed}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        f = self.map
        return {"monomials": f.terms.copy(), "coefficients": f.coefficients.copy()} | self._common()


class KernelNARXModel(NonlinearARX, kind="KernelNARXModel"):
    """y(t) = ``affine`` (z, 1) + Σ weight · exp(-|(z - point) · sharpness|²/2).

    Here z = (x - ``centre``) / ``scale``. ``points`` and ``sharpness`` (1/σ) are (count,
    regressors), ``weights`` is (ny, count) and ``affine`` (ny, regressors + 1).
    With ``differenced``, x and the left side are changes over one sample.
    """

    def __init__(
        self,
        taps: ArrayLike,
        affine: ArrayLike,
        points: ArrayLike,
        weights: ArrayLike,
        *,
        nu: int,
        centre: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        sharpness: ArrayLike = 1.0,
        differenced: bool = False,
        **point: Unpack[Point],
    ) -> None:
        taps = whole_numbers("taps", taps, 2)
        width = len(taps)
        affine = _table("affine", affine, None, width + 1)
        weights = _table("weights", weights, len(affine), None)
        centres = _table("points", points, weights.shape[1], width).T.copy()
        frame = _frame(centre, scale, width)
        gaussians = centres, broadcast("sharpness", sharpness, centres.T.shape).T.copy(), weights
        f = Map(taps, frame, affine_terms(width), affine, *gaussians, bool(differenced))
        super().__init__(f, nu, **point)

    def equations(self) -> list[str]:
        left = ", ".join(f"{'Δ' * self.map.differenced}{name}(t)" for name in self.outputs)
        count = self.map.weights.shape[1]
        return [f"{left} = f({', '.join(self.regressors)}), a linear part and {count} Gaussians"]

    def to_dict(self) -> dict[str, Any]:
        f = self.map
        own = {
            "affine": f.coefficients,
            "points": f.centres.T,
            "sharpness": f.sharpness.T,
            "weights": f.weights,
        }
        copies = {name: value.copy() for name, value in own.items()}
        return copies | {"differenced": f.differenced} | self._common()
