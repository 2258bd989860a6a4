"""`Process`: gain, lags and dead time, as a plant engineer states a model."""

from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, ModelError, check_count
from sysident.models.linear import Settings
from sysident.models.text import estimate_text
from sysident.models.transfer_function import TransferFunction
from sysident.numerics.arrays import Array, broadcast, real_array

MOST_LAGS = 12
_PARAMETERS = ("gain", "time_constants", "damping", "zero", "delay")


def lag_polynomial(time_constants: Array, damping: float, integrator: bool) -> Array:
    """A path's denominator, in descending powers of s."""
    den = np.ones(1)
    for k, constant in enumerate(time_constants.tolist()):
        den = np.convolve(den, [constant, 1.0])
        if k == 1:
            den[1] *= damping
    return np.append(den, 0.0) if integrator else den


class Process(TransferFunction, kind="Process"):
    """Each path is K (1 + Tz s) e^(-θs) / ((1 + T1 s)(1 + T2 s)...), over s with ``integrator``.

    ``gain`` K, ``zero`` Tz, ``delay`` θ and ``damping`` ζ are (ny, nu); ``time_constants`` is
    (ny, nu, lags). The first two lags are 1 + ζ (T1 + T2) s + T1 T2 s²: ζ is 1 for real lags, and
    an underdamped pair has T1 = T2 = 1/ω. With an integrator, K is a rate per time unit.

    >>> plant = Process(2.0, 10.0, delay=3.4)
    >>> plant.step_response(6, dt=1.0).ravel().round(3).tolist()
    [0.0, 0.0, 0.0, 0.0, 0.116, 0.296]
    """

    gain: Array
    time_constants: Array
    damping: Array
    zero: Array
    integrator: bool

    def __init__(
        self,
        gain: ArrayLike,
        time_constants: ArrayLike = (),
        *,
        damping: ArrayLike = 1.0,
        zero: ArrayLike = 0.0,
        integrator: bool = False,
        drift: ArrayLike = 0.0,
        **settings: Unpack[Settings],
    ) -> None:
        gain, lags = real_array("gain", gain), real_array("time_constants", time_constants)
        if gain.ndim > 2 or gain.size == 0:
            raise ArgumentError(f"gain has shape {gain.shape}; pass one number or shape (ny, nu)")
        lags = lags[..., None] if lags.shape in (gain.shape, ()) else lags
        gain = np.atleast_2d(gain)
        count = check_count("the number of time constants", lags.shape[-1], 0, MOST_LAGS)
        lags = broadcast("time_constants", lags, (*gain.shape, count))
        damping, zero = (
            broadcast("damping", damping, gain.shape),
            broadcast("zero", zero, gain.shape),
        )
        if (lags < 0).any() or (damping < 0).any():
            raise ArgumentError(
                "a time constant or damping is negative; an unstable plant is a TransferFunction"
            )
        if lags.shape[2] < 2 and (damping != 1).any():
            raise ArgumentError("damping needs two time constants; pass [T, T], with T = 1/ω")
        paths = np.ndindex(gain.shape)
        den = [lag_polynomial(lags[path], damping[path].item(), integrator) for path in paths]
        num = np.stack([gain * zero, gain], axis=2)[:, :, 0 if zero.any() else 1 :]
        super().__init__(num, np.reshape(den, (*gain.shape, -1)), drift=drift, **settings)
        self._set(gain=gain, time_constants=lags, damping=damping, zero=zero)
        self._set(integrator=bool(integrator))

    @property
    def parameter_vector(self) -> Array:
        """The entries of ``gain``, ``time_constants``, ``damping``, ``zero`` and ``delay``."""
        return np.concatenate([getattr(self, name).ravel() for name in _PARAMETERS])

    def with_parameter_vector(self, vector: Array) -> Self:
        parts = self._named(vector)
        signed = {name: parts.pop(name) for name in ("gain", "zero")}
        return self.replace(**signed, **{name: part.clip(0) for name, part in parts.items()})

    @property
    def standard_errors(self) -> dict[str, Array]:
        """For "gain", "time_constants", "damping", "zero" and "delay", each in its own shape."""
        errors = None if self.report is None else self.report.standard_errors
        if errors is None:
            raise ModelError("this model has no parameter covariance")
        return self._named(errors)

    def _named(self, vector: Array) -> dict[str, Array]:
        own = {name: getattr(self, name) for name in _PARAMETERS}
        parts = np.split(vector, np.cumsum([array.size for array in own.values()]))
        return {name: parts[k].reshape(own[name].shape) for k, name in enumerate(own)}

    def equations(self) -> list[str]:
        return [line for path in np.ndindex(self.gain.shape) for line in self._path_lines(path)]

    def _path_lines(self, path: tuple[int, ...]) -> list[str]:
        lags, damping = self.time_constants[path], self.damping[path]
        factors = [f"(1 + {lag:.4g} s)" for lag in lags]
        if damping != 1:
            factors[:2] = [f"(1 + {damping * lags[:2].sum():.4g} s + {lags[:2].prod():.4g} s^2)"]
        factors = ["s"] * self.integrator + factors
        text = f"{self.inputs[path[1]]} -> {self.outputs[path[0]]}: {self.gain[path]:.4g}"
        if zero := self.zero[path]:
            text += f" (1 {'-' if zero < 0 else '+'} {abs(zero):.4g} s)"
        text += f" exp(-{self.delay[path]:.4g} s)" if self.delay[path] else ""
        text += (
            f" / ({' '.join(factors)})" if len(factors) > 1 else "".join(f" / {f}" for f in factors)
        )
        if self.report is None or self.report.covariance is None:
            return [text]
        # The summary that follows gives the errors of the steady gain and of the poles.
        shown = {"gain": "rate"} if self.integrator else {}
        shown |= {"zero": "zero", "delay": "dead time"}
        errors = self.standard_errors
        notes = [
            f"{label} {estimate_text(getattr(self, name)[path], errors[name][path])}"
            for name, label in shown.items()
            if errors[name][path]
        ]
        return [text + f"   [{', '.join(notes)}]" * bool(notes)]

    def to_transfer_function(self) -> TransferFunction:
        return TransferFunction(self.num, self.den, drift=self.drift, **self.inherited)

    def to_dict(self) -> dict[str, Any]:
        names = (*_PARAMETERS, "integrator", "drift")
        return {name: getattr(self, name) for name in names} | self.settings
