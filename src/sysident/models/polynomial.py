"""`Polynomial`: FIR, ARX, ARMAX, output-error and Box-Jenkins models in one form."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError
from sysident.models.coefficients import coefficient_array, first_nonzero, last_nonzero
from sysident.models.linear import LinearModel, Settings
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial_form import Coefficients, realise
from sysident.models.realisation import Realisation
from sysident.models.text import polynomial_text
from sysident.numerics.arrays import Array, Complex, broadcast

if TYPE_CHECKING:
    from sysident.models.statespace import StateSpace


class Polynomial(LinearModel, kind="Polynomial"):
    """A(q) (y - y0) = B(q)/F(q) (u - u0) + C(q)/D(q) e, in ascending powers of q⁻¹.

    B starts with ``nk`` zeros. With one input and one output the polynomials are 1-D. Otherwise A
    is indexed [output, output], B and F [output, input], and C and D [output], all padded with
    zeros. ``drift`` is zero unless the plant integrates: it is then a constant added to the
    numerator of each output's slowest path.

    >>> Polynomial(A=[1, -0.9], B=[0, 0.1]).step_response(3).ravel().round(2).tolist()
    [0.0, 0.1, 0.19]
    """

    A: Array
    B: Array
    C: Array
    D: Array
    F: Array
    drift: Array
    coefficients: Coefficients
    orders: Orders

    def __init__(
        self,
        A: ArrayLike | None = None,
        B: ArrayLike | None = None,
        C: ArrayLike | None = None,
        D: ArrayLike | None = None,
        F: ArrayLike | None = None,
        dt: float = 1.0,
        *,
        drift: ArrayLike = 0.0,
        orders: Orders | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        if dt is None:
            raise ArgumentError("a Polynomial is discrete; use TransferFunction in continuous time")
        full = _checked(A, B, C, D, F)
        ny, nu, _ = full.B.shape
        super().__init__(nu, ny, dt, **settings)
        shown = full._asdict()
        if ny == 1 and nu <= 1:
            shown = {name: value.ravel() for name, value in shown.items()}
        for value in full:
            value.flags.writeable = False
        self._set(**shown, coefficients=full, drift=broadcast("drift", drift, (ny,)))
        self._set(orders=_orders_of(full) if orders is None else _fitting(orders, full))

    @property
    def order(self) -> int:
        """The number of poles from input to output."""
        return len(self.poles())

    def _realise(self) -> Realisation:
        return realise(self.coefficients, self.drift, self._lags, as_taps=True)

    def poles(self) -> Complex:
        return self.coefficients.poles()

    def zeros(self) -> Complex:
        if self.B.ndim == 1:
            return np.roots(np.trim_zeros(self.B)).astype(complex)
        return self.to_state_space().zeros()

    def _response_at(self, exponents: Complex) -> Complex:
        A, B, _, _, F = (
            np.moveaxis(
                np.polynomial.polynomial.polyval(np.exp(-exponents), np.moveaxis(p, -1, 0)), -1, 0
            )
            for p in self.coefficients
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            paths = B / F * np.exp(-exponents[:, None, None] * self._lags)
        A[np.linalg.det(A) == 0] = np.nan  # exactly on a pole
        with np.errstate(invalid="ignore"):
            return np.asarray(np.linalg.solve(A, paths), dtype=complex)

    def to_state_space(self) -> "StateSpace":
        """The observer form. Its states hold ``nk``; an explicit ``delay`` stays one."""
        shared = self._lags.min(axis=0)
        system = realise(self.coefficients, self.drift, self._lags - shared, as_taps=False)
        return self._rebuilt(replace(system, lag=shared), self.dt)

    def to_polynomial(self) -> Self:
        return self

    def to_continuous(self) -> LinearModel:
        """The input-output part: a `TransferFunction` for one output, else a `StateSpace`."""
        plant = self._rebuilt(self.realisation.without_noise(), self.dt).to_continuous()
        return plant.to_transfer_function() if self.ny == 1 else plant

    @property
    def parameter_vector(self) -> Array:
        """The free coefficients of A, B, C, D and F in turn, each by output and then by input."""
        return self.orders.gather(self.coefficients)

    @property
    def parameter_names(self) -> list[str]:
        """A name for each entry of `parameter_vector`, such as "a1" or "b2[0,1]"."""
        return self.orders.names()

    def with_parameter_vector(self, vector: Array) -> Self:
        coefficients = self.orders.scatter(self._checked_vector(vector))
        return self.replace(**coefficients._asdict(), orders=self.orders)

    def equations(self) -> list[str]:
        used = {name for name in "ACDF" if getattr(self.coefficients, name)[..., 1:].any()}
        plant = "B(q)" + "/F(q)" * ("F" in used) + " u(t) + "
        noise = "C(q)" if "C" in used else "1" * ("D" in used)
        noise += "/D(q)" * ("D" in used) + " " * bool(noise) + "e(t)"
        lines = ["A(q) " * ("A" in used) + "y(t) = " + plant * (self.nu > 0) + noise]
        errors = None if self.report is None else self.report.standard_errors
        spreads = None if errors is None else self.orders.scatter(errors, monic=False)
        for name in sorted(used | {"B"}):
            values = getattr(self.coefficients, name)
            for index in np.ndindex(values.shape[:-1]):
                spread = None if spreads is None else getattr(spreads, name)[index]
                place = "" if self.A.ndim == 1 else str(list(index))
                lines.append(f"{name}{place}(q) = {polynomial_text(values[index], spread)}")
        return lines

    def replace(self, **changes: Any) -> Self:
        if changes.keys() & set("ABCDF"):
            changes = {"orders": None} | changes
        return super().replace(**changes)

    def to_dict(self) -> dict[str, Any]:
        own = {"dt": self.dt, "drift": self.drift, "orders": self.orders._asdict()}
        return self.coefficients._asdict() | own | self.settings

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        if isinstance(fields["orders"], dict):
            fields = fields | {"orders": Orders(**fields["orders"])}
        return cls(**fields)


def _checked(*polynomials: ArrayLike | None) -> Coefficients:
    A, B, C, D, F = (
        None if value is None else coefficient_array(name, value, 2 if name in "CD" else 3)
        for name, value in zip("ABCDF", polynomials, strict=True)
    )
    ny = next((len(value) for value in (A, B, C, D) if value is not None), 1)
    B = np.zeros((ny, 0, 1)) if B is None else B
    full = Coefficients(
        np.eye(ny)[:, :, None] if A is None else A,
        B,
        np.ones((ny, 1)) if C is None else C,
        np.ones((ny, 1)) if D is None else D,
        np.ones((ny, B.shape[1], 1)) if F is None else F,
    )
    shapes = [(ny, ny), (ny, B.shape[1]), (ny,), (ny,), (ny, B.shape[1])]
    for name, value, shape in zip("ABCDF", full, shapes, strict=True):
        if value.shape[:-1] != shape:
            raise ArgumentError(f"{name} holds {value.shape[:-1]} polynomials; {shape} are needed")
        if name != "B" and (value[..., 0] != (np.eye(ny) if name == "A" else 1)).any():
            raise ArgumentError(
                f"{name} must start with 1"
                + " on its diagonal and 0 elsewhere" * (name == "A" and ny > 1)
                + "; divide the equation through by its first coefficient"
            )
    return full


def _fitting(orders: Orders, full: Coefficients) -> Orders:
    """``orders``, if they are sound and every coefficient that they name exists."""
    if not isinstance(orders, Orders):
        raise ArgumentError(f"orders is {orders!r}; pass another model's orders, or leave it out")
    orders = checked_orders(*full.B.shape[:2], **orders._asdict())
    for name, mask, values in zip("ABCDF", orders.masks(), full, strict=True):
        if mask[..., values.shape[-1] :].any():
            raise ArgumentError(f"orders reach past the last coefficient of {name}")
    return orders


def _orders_of(full: Coefficients) -> Orders:
    na, last, nc, nd, nf = (last_nonzero(value) for value in full)
    nk = first_nonzero(full.B)
    return Orders(na, (last - nk + 1) * full.B.any(axis=2), nc, nd, nf, nk)
