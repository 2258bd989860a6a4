"""`FrequencyResponse`: a response known at a list of frequencies."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sysident.data.record import (
    Immutable,
    Names,
    channel_names,
    checked_units,
    replaced_fields,
)
from sysident.errors import ArgumentError, check_positive
from sysident.numerics.arrays import Array, Complex, broadcast, real_array
from sysident.saveable import Saveable


class FrequencyResponse(Immutable, Saveable, kind="FrequencyResponse"):
    """Complex gains ``response`` (n, ny, nu) at the frequencies ``w``, in rad per time unit.

    (n,) means one path, and NaN an unknown value. The frequencies are put in ascending order.
    ``dt`` is the sample time of the system measured, or None in continuous time.

    ``standard_error`` is the root of E|error|². ``bandwidth`` is the width of the band that each
    value averages, within which their errors are alike. ``coherence`` (n, ny) is the share of each
    output's power that the inputs explain, and ``noise_spectrum`` (n, ny) the rest, as a two-sided
    density: dt σ² for white noise. Any of these four may be None.

    >>> w = np.array([0.1, 1.0, 10.0])
    >>> lag = FrequencyResponse(w, 2 / (1j * w + 1))
    >>> np.degrees(lag.phase[:, 0, 0]).round(1).tolist()
    [-5.7, -45.0, -84.3]
    """

    w: Array
    response: Complex
    dt: float | None
    standard_error: Array | None
    bandwidth: Array | None
    coherence: Array | None
    noise_spectrum: Array | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: dict[str, str]
    time_unit: str
    warnings: tuple[str, ...]

    def __init__(
        self,
        w: ArrayLike,
        response: ArrayLike,
        *,
        dt: float | None = None,
        standard_error: ArrayLike | None = None,
        bandwidth: ArrayLike | None = None,
        coherence: ArrayLike | None = None,
        noise_spectrum: ArrayLike | None = None,
        inputs: Names = None,
        outputs: Names = None,
        units: Mapping[str, str] | None = None,
        time_unit: str = "s",
        warnings: Sequence[str] = (),
    ) -> None:
        dt = None if dt is None else check_positive("dt", dt)
        w = checked_frequencies(w, dt)
        gains = _checked_gains(response, len(w))
        order, (_, ny, nu) = np.argsort(w, kind="stable"), gains.shape

        def sizes(name: str, value: ArrayLike | None, axes: int) -> Array | None:
            return None if value is None else _checked_sizes(name, value, gains.shape[:axes])[order]

        inputs = channel_names("inputs", inputs, nu, "u")
        outputs = channel_names("outputs", outputs, ny, "y")
        self._set(
            w=w[order],
            response=gains[order],
            dt=dt,
            standard_error=sizes("standard_error", standard_error, 3),
            bandwidth=sizes("bandwidth", bandwidth, 3),
            coherence=sizes("coherence", coherence, 2),
            noise_spectrum=sizes("noise_spectrum", noise_spectrum, 2),
            inputs=inputs,
            outputs=outputs,
            units=checked_units(units, inputs + outputs),
            time_unit=str(time_unit),
            warnings=tuple(map(str, np.ravel(np.array(warnings, dtype=object)))),
        )

    @property
    def magnitude(self) -> Array:
        """The absolute value of the response, (n, ny, nu)."""
        return np.abs(self.response)

    @property
    def phase(self) -> Array:
        """The response's angle in radians, (n, ny, nu), unwrapped along the frequencies."""
        phase = np.angle(self.response)
        for path in np.ndindex(phase.shape[1:]):
            known = ~np.isnan(phase[:, *path])
            phase[known, *path] = np.unwrap(phase[known, *path])
        return phase

    def frequency_response(self, w: ArrayLike) -> Complex:
        """(len(w), ny, nu), interpolated in gain and phase; NaN outside the known frequencies."""
        wanted, magnitude, phase = real_array("w", w).ravel(), self.magnitude, self.phase
        result = np.full((len(wanted), *phase.shape[1:]), np.nan, dtype=np.complex128)
        for path in np.ndindex(phase.shape[1:]):
            gain, angle = (
                np.interp(wanted, self.w, part[:, *path], np.nan, np.nan)
                for part in (magnitude, phase)
            )
            result[:, *path] = gain * (np.cos(angle) + 1j * np.sin(angle))
        return result

    def within(self, low: float, high: float) -> Self:
        """The part from one frequency to another."""
        low, high = (
            edge if isinstance(edge, float) else broadcast(name, edge, ()).item()
            for name, edge in (("low", low), ("high", high))
        )
        kept = (self.w >= low) & (self.w <= high)
        if not kept.any():
            raise ArgumentError(f"no frequency lies from {low!r} to {high!r} in {self!r}")
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        return self.replace(**{name: array[kept] for name, array in arrays.items()})

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return type(self)(**replaced_fields(self.to_dict(), changes))

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        return (
            f"FrequencyResponse({len(self.w)} frequencies from {self.w[0]:.4g} to {self.w[-1]:.4g} "
            f"rad/{self.time_unit}, inputs={list(self.inputs)}, outputs={list(self.outputs)})"
        )


def checked_frequencies(w: ArrayLike, dt: float | None) -> Array:
    """A list of frequencies from 0 up to the Nyquist frequency, if there is one."""
    w = np.atleast_1d(real_array("w", w))
    if w.ndim > 1 or not len(w) or w.min() < 0:
        raise ArgumentError("w must be a list of frequencies of at least 0, in rad per time unit")
    if dt is not None and w.max() * dt > np.pi * (1 + 1e-9):
        raise ArgumentError(
            f"w reaches {w.max():.6g}, past the Nyquist frequency π/dt = {np.pi / dt:.6g}"
        )
    return w


def _checked_gains(response: ArrayLike, count: int) -> NDArray[Any]:
    try:
        gains = np.array(response, dtype=np.complex128)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"response must hold complex numbers only: {error}") from None
    if gains.ndim not in (1, 3) or len(gains) != count or 0 in gains.shape[:2]:
        raise ArgumentError(
            f"response has shape {gains.shape} for {count} frequencies; pass ({count},) or "
            f"({count}, outputs, inputs)"
        )
    if np.isinf(gains).any():
        raise ArgumentError("response holds an infinite value; mark an unknown one with NaN")
    return gains[:, None, None] if gains.ndim == 1 else gains


def _checked_sizes(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Numbers of at least 0: one in all, one for each frequency, or one for each entry."""
    array = real_array(name, value, missing=True)
    if array.shape not in ((), shape[:1], shape) or (array < 0).any():
        raise ArgumentError(f"{name} must hold numbers of at least 0, in shape {shape}")
    return np.broadcast_to(array.T, shape[::-1]).T
