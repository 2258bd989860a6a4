"""Recursive ARX and ARMAX models of a plant's signals."""

from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import (
    ArgumentError,
    check_count,
    check_flag,
    check_memory,
    check_option,
    check_positive,
)
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial import Polynomial
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import entry_point
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.rls import THETA
from sysident.recursive import lagged
from sysident.recursive.bank import CENTRE, LATEST, VALUE
from sysident.recursive.cleaning import Cleaning
from sysident.recursive.laws import MOST_PARAMETERS
from sysident.recursive.linear import LinearEstimator
from sysident.recursive.online import Equation
from sysident.recursive.samples import Run
from sysident.recursive.settings import Settings

_INTEGRATES = 1e-6  # below this A(1) leaves no equilibrium, and the constant becomes a drift


class PolynomialEstimator(LinearEstimator):
    """What `ARX` and `ARMAX` share. `theta` is laid out as the model's ``parameter_vector``."""

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *LinearEstimator._MEMORY,
        *("_gradients", "_doubts", "_mends", "_smoothed"),
    )
    orders: Orders

    def __init__(self, structure: dict[str, Any], settings: Settings) -> None:
        self.differenced = check_flag("differenced", structure["differenced"])
        self.smoothing = float(structure.get("smoothing", 0.0))
        self._orders = {name: structure[name] for name in Orders._fields if name in structure}
        super().__init__(structure, _with_counts(self._orders, settings))

    def _allocate(self) -> None:
        ny, nu = self.ny, self.nu
        self.orders = orders = checked_orders(ny, nu, **self._orders)
        if not nu and np.any(self._orders["nb"]):
            raise ArgumentError("nb is above 0 but there is no input; pass u, or nb=0")
        count = int(orders.na.sum() + orders.nb.sum() + orders.nc.sum())
        check_count("the number of parameters", count, 0, MOST_PARAMETERS)
        self._structure |= {name: np.array(value) for name, value in self._orders.items()}
        self.nk = int(orders.nk[orders.nb > 0].min()) if orders.nb.any() else 1
        masks = orders.masks()[:3]
        self._shapes, self._indices = [m.shape for m in masks], [np.flatnonzero(m) for m in masks]
        a, b, c = (np.argwhere(mask) for mask in masks)
        taps = np.vstack([a[:, 1:], b[:, 1:] + [ny, 0], c + np.array([ny + nu, 0])])
        self._build(orders.owners(), taps, 2 * ny + nu, centred=not self.differenced)
        starts = orders.na.sum(axis=1) + orders.nb.sum(axis=1)
        nc = int(orders.nc.max())
        depth = nc + 1 if self._structure.get("method") == "rml" else 0
        size = 2 * (max(int(orders.na.max()), nc) + 1) * bool(nc)
        check_memory("the noise's covariance", float(ny * size) ** 2, "lower the orders")
        self._doubts = np.zeros((ny, size, ny * size))
        self._gradients = np.zeros((ny, depth, self._phi.shape[1]))
        slots = np.column_stack([starts, starts + orders.nc])
        doubt, work = self._doubts.reshape(ny * size, ny * size), np.zeros((2, ny * size))
        self._colour = lagged.Colour(slots, self._gradients, doubt, work) if nc else None
        self._form = lagged.DIFFERENCED * self.differenced + lagged.FEEDTHROUGH * (self.nk == 0)
        sample = self._y[None], self._u[None], self._error[None], np.zeros((0, 0, 0))
        self._mends = np.zeros((ny, self._past.shape[2]))
        self._smoothed = np.zeros((ny, 2 if self.smoothing else 0, self._phi.shape[1] + 1))
        self._cleaning = Cleaning(self._mends, self._smoothed, self.smoothing)
        self._arguments = self.bank, self._cleaning, self._colour, *sample
        self._step = entry_point(lagged.step, *self._arguments, lagged.OBSERVE)
        self._restart()

    @classmethod
    def from_model(cls, model: Polynomial, **settings: Any) -> Self:
        """Carry on from a batch fit: its orders, labels, coefficients and covariance."""
        if not isinstance(model, Polynomial):
            raise ArgumentError(
                f"model is a {type(model).__name__}; pass a Polynomial, as from arx or armax"
            )
        orders, coloured = model.orders, issubclass(cls, ARMAX)
        if orders.nf.any() or orders.nd.any() or (orders.nc.any() and not coloured):
            raise ArgumentError(
                f"the model has polynomials that {cls.__name__} lacks; start ARX from arx, and "
                "ARMAX from armax"
            )
        delays = np.rint(model.delay / model.sample_time()).astype(np.int64)
        given: dict[str, Any] = {"na": orders.na, "nb": orders.nb, "nk": orders.nk + delays}
        given |= {"nc": orders.nc} if coloured else {}
        given |= {k: v for k, v in model.labels.items() if k != "report"} | {"dt": model.dt}
        given["theta0"] = model.parameter_vector
        estimator = cls(**(given | settings))
        estimator._start_from(model)
        return estimator

    def _start_from(self, model: Polynomial) -> None:
        if self._offset:
            self._set_centre(np.concatenate([model.y0, model.u0]))
            self._states[:, THETA, -1] = model.drift
        covariance = model.report.covariance if model.report else None
        if covariance is not None and self.law == "rls" and "p0" not in self._learning:
            self._set_covariance(covariance, np.diag(model.noise_covariance))

    def _observe(self) -> None:
        self._step(*self._arguments, self._form | lagged.OBSERVE)

    def _apply(self) -> None:
        self._step(*self._arguments, self._form | lagged.APPLY)

    def _update(self) -> None:
        self._step(*self._arguments, self._form | lagged.OBSERVE | lagged.APPLY)

    def _restart(self) -> None:
        self._past[:, :-2], self._gradients[:], self._book[LATEST] = 0.0, 0.0, np.nan
        self._mends[:], self._smoothed[:] = 0.0, 0.0
        noises = np.tile([0.0, 1.0], self.ny).repeat(self._doubts.shape[1] // 2)
        self._doubts[:] = np.diag(noises).reshape(self._doubts.shape)

    def _run(self, y: Array, u: Array, thetas: bool) -> Run:
        errors, path = np.empty(y.shape), np.empty((len(y) * thetas, *self._phi.shape))
        flags = self._form | lagged.OBSERVE | lagged.APPLY
        lagged.step(self.bank, self._cleaning, self._colour, y, u, errors, path, flags)
        if len(y):
            self._y[:], self._error[:] = y[-1], errors[-1]
        return Run(errors, path[:, *self._places] if thetas else None)

    def equation(self) -> Equation:
        """The present estimate as a difference equation.

        When ``differenced``, the constant is the one that makes it hold at the latest sample.
        """
        theta, ny, start, arrays = self.theta, self.ny, 0, []
        for shape, index in zip(self._shapes, self._indices, strict=True):
            arrays.append(np.zeros(shape))
            arrays[-1].put(index, theta[start : start + len(index)])
            start += len(index)
        A, B, C = arrays
        A[:, :, 0].flat[:: ny + 1] = C[:, 0] = 1.0
        if self.differenced:
            return Equation(A, B, C, self._present_load(A, B))
        centre = self._book[CENTRE]
        shift = A.sum(axis=2) @ centre[:ny] - B.sum(axis=2) @ centre[ny : ny + self.nu]
        return Equation(A, B, C, self._states[:, THETA, -1] + shift)

    def _present_load(self, A: Array, B: Array) -> Array:
        ny, count = self.ny, self.ny + self.nu
        steps = self._past[VALUE, :count].copy()
        steps[:ny] *= -1.0
        if self._observed:  # this sample's input is still to come
            steps[ny:, 0] = 0.0
        levels = self._book[LATEST, :count, None] - steps.cumsum(axis=1) + steps
        levels[np.isnan(levels)] = 0.0
        outputs, inputs = levels[:ny, : A.shape[2]], levels[ny:, : B.shape[2]]
        return np.asarray((A * outputs).sum(axis=(1, 2)) - (B * inputs).sum(axis=(1, 2)))

    @property
    def model(self) -> Polynomial:
        """The present estimate. Its operating point is at the first input, or when
        ``differenced`` at the latest.
        """
        self._check_finite()
        A, B, C, constant = self.equation()
        ny, count = self.ny, self.ny + self.nu
        point = np.nan_to_num(self._book[LATEST if self.differenced else CENTRE, :count])
        static, y0, u0 = A.sum(axis=2), point[:ny], point[ny:]
        drift = B.sum(axis=2) @ u0 + constant - static @ y0
        if np.abs(np.linalg.eigvals(static)).min() > _INTEGRATES:
            y0, drift = y0 + solve_least_squares(static, drift, 1e-15)[0], np.zeros(ny)
        settings = self._model_settings(self.covariance if self.law == "rls" else None)
        model = Polynomial(
            A, B, C, dt=self.dt, orders=self.orders, drift=drift, u0=u0, y0=y0, **settings
        )
        if self.smoothing:
            C = np.tile(np.poly([self.smoothing] * 2), (ny, 1))
            model = model.replace(C=C, report=model.inherited["report"])
        if self.differenced:
            D = np.tile([1.0, -1.0], (ny, 1))
            model = model.replace(D=D, report=model.inherited["report"])
        return self._finished(model)


class ARX(PolynomialEstimator, kind="recursive.ARX"):
    """A(q) y = B(q) u + constant + e, learned one sample at a time.

    ``na``, ``nb`` and ``nk`` are as in `sysident.arx`. ``differenced`` fits the signals' changes,
    which suits a load that wanders. ``smoothing`` is the double pole of a low-pass data filter,
    which lessens the bias from sensor noise. The result does not depend on units or offsets,
    unless a setting in the plant's units is given. docs/recursive.md lists the settings.

    >>> online, y = ARX(na=1, nb=1, forgetting=0.99), 80.0
    >>> for u in [50.0, 51.0, 49.0, 50.0, 52.0, 50.0]:
    ...     error = online.update(y=y, u=u)
    ...     y = 80 + 0.9 * (y - 80) + 0.1 * (u - 50)
    >>> online.model.A.round(6).tolist(), online.model.B.round(6).tolist()
    ([1.0, -0.9], [0.0, 0.1])
    """

    def __init__(
        self,
        na: ArrayLike,
        nb: ArrayLike = 0,
        nk: ArrayLike = 1,
        *,
        differenced: bool = False,
        smoothing: float = 0.0,
        **settings: Unpack[Settings],
    ) -> None:
        if check_positive("smoothing", smoothing, or_zero=True) >= 1:
            raise ArgumentError(f"smoothing is {smoothing!r}; pass a pole from 0 to below 1")
        filters = {"differenced": differenced, "smoothing": smoothing}
        super().__init__({"na": na, "nb": nb, "nk": nk} | filters, settings)


class ARMAX(PolynomialEstimator, kind="recursive.ARMAX"):
    """A(q) y = B(q) u + constant + C(q) e, learned one sample at a time.

    ``method="els"``, extended least squares, regresses on past residuals. It converges only if
    Re 1/C > 1/2 on the unit circle. ``"rml"``, recursive maximum likelihood, also filters the
    regressors by 1/C, and has no such condition. C is kept stable.

    >>> rng = np.random.default_rng(0)
    >>> u, e = rng.choice([-1.0, 1.0], 5000), rng.normal(0, 0.5, 5000)
    >>> y = Polynomial(A=[1, -0.8], B=[[[0, 0.5], [1, -0.5]]]).simulate(np.c_[u, e])
    >>> online = ARMAX(na=1, nb=1, nc=1)
    >>> _ = online.run(y, u)
    >>> online.theta.round(1).tolist()
    [-0.8, 0.5, -0.5]
    """

    def __init__(
        self,
        na: ArrayLike,
        nb: ArrayLike = 0,
        nc: ArrayLike = 1,
        nk: ArrayLike = 1,
        *,
        method: Literal["rml", "els"] = "rml",
        differenced: bool = False,
        **settings: Unpack[Settings],
    ) -> None:
        check_option("method", method, ("rml", "els"))
        orders = {"na": na, "nb": nb, "nc": nc, "nk": nk}
        super().__init__(orders | {"method": method, "differenced": differenced}, settings)


def _with_counts(orders: dict[str, Any], settings: Settings) -> Settings:
    """The settings, with the numbers of channels that arrays of orders imply."""
    counts: Settings = {}
    for name, value in orders.items():
        shape = np.array(value, dtype=object).shape
        if shape and name in ("nb", "nk"):
            counts["inputs"] = shape[-1]
        if len(shape) == 2 or (shape and name == "nc"):
            counts["outputs"] = shape[0]
    return counts | settings
