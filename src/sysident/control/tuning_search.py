"""The PID that rejects loads best at a stated maximum sensitivity.

The cost is the peak over frequency of |G/(1 + GC)|/ω. It equals 1/ki, the integrated error after a
load step, while the response is well damped, and rises above that when it rings.
"""

import itertools

import numpy as np

from sysident.control.loop_margins import Gains, Loop
from sysident.control.pid import default_filter_time
from sysident.errors import ModelError
from sysident.numerics.arrays import Array, Complex

_RATIOS = np.log([0.01, 0.06, 0.15, 0.3, 0.6, 1.5, 5.0])  # Td/Ti
_FINEST_STEP = 0.004


def _largest_gains(shape: Complex, max_sensitivity: float) -> Array:
    """The top of each range of k, largest first, in which k·shape stays outside the Ms circle."""
    size = np.abs(shape) ** 2
    discriminant = shape.real**2 - size * (1 - max_sensitivity**-2)
    enters = (shape.real < 0) & (discriminant > 0)
    middle, half = -shape.real[enters] / size[enters], np.sqrt(discriminant[enters]) / size[enters]
    # Neighbouring frequencies forbid every gain between theirs as well.
    firsts = np.flatnonzero(np.diff(np.flatnonzero(enters), prepend=-2) > 1)
    if not len(firsts):
        return np.zeros(0)
    lows, highs = (
        np.minimum.reduceat(middle - half, firsts),
        np.maximum.reduceat(middle + half, firsts),
    )
    order = np.argsort(lows)
    clear = lows[order] > np.append(0.0, np.maximum.accumulate(highs[order])[:-1])
    return np.asarray(lows[order][clear][::-1])


class _Search:
    """For given ln Ti and ln(Td/Ti), the best gain follows in closed form."""

    def __init__(self, loop: Loop, max_sensitivity: float) -> None:
        self.loop, self.limit = loop, max_sensitivity
        self._load = np.abs(loop.plant) / loop.w

    def best(self, sign: float, log_time: float, log_ratio: float) -> tuple[float, Gains]:
        ti, td = float(np.exp(log_time)), float(np.exp(log_time + log_ratio))
        unit = Gains(sign, sign / ti, sign * td or 0.0, default_filter_time(1.0, td))
        shape = self.loop.plant * self.loop.controller(unit)
        if self.loop.dt is None:
            self._check_bounded(shape)
        for k in _largest_gains(shape, self.limit)[:4].tolist():
            if self.loop.is_stable(k * shape):
                cost = max(float((self._load / np.abs(1 + k * shape)).max()), ti / k)
                cost *= ti**-1e-3  # settles a tie in favour of settings that are not extreme
                return cost, Gains(k * unit.kp, k * unit.ki, k * unit.kd, unit.filter_time)
        return np.inf, unit

    def _check_bounded(self, shape: Complex) -> None:
        """Try a gain that puts the crossover a hundred times above all the model's dynamics."""
        loop = shape / abs(shape[np.searchsorted(self.loop.w, self.loop.w[-1] / 100)])
        if np.abs(1 + loop).min() * self.limit >= 1 and self.loop.is_stable(loop):
            raise ModelError(
                "the model has no dead time and too few lags to limit the gain, so no setting is "
                "best; give the controller's sample time with dt="
            )


def optimal_gains(loop: Loop, max_sensitivity: float, derivative: bool) -> Gains | None:
    """A grid over the integral and derivative times, then a pattern search. None if it fails."""
    search = _Search(loop, max_sensitivity)
    times = np.arange(-np.log(loop.w[-1]) - 3, -np.log(loop.w[0]) - 4, 0.7)
    low_gain = (loop.plant[0] * 1j ** int((loop.rates == 0).sum())).real
    signs = (1.0, -1.0) if loop.unstable else (float(np.sign(low_gain)),)
    grid = itertools.product(signs, times.tolist(), _RATIOS.tolist() if derivative else [-np.inf])
    (cost, gains), (sign, time, ratio) = min((search.best(*point), point) for point in grid)
    if not np.isfinite(cost):
        return None
    step, sides = 0.35, (-1, 0, 1)
    while step > _FINEST_STEP:
        around = [
            (np.clip(time + a * step, *times[[0, -1]]), min(ratio + b * step, _RATIOS[-1] + 2))
            for a, b in itertools.product(sides, sides if derivative else (0,))
            if a or b
        ]
        found, place = min((search.best(sign, *point), point) for point in around)
        if found[0] < cost * (1 - 1e-5):
            (cost, gains), (time, ratio) = found, place
        else:
            step /= 2
    return gains
