"""The optimal dual controller of y⁺ = y + b u + e, by dynamic programming."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sysident.errors import ArgumentError, check_count
from sysident.numerics.arrays import Array, real_array
from sysident.numerics.compiled import kernel
from sysident.saveable import Saveable

_POINTS = 48  # a side of the grid, which is even in x/(_KNEE + x) for x = |η| and |β|
_KNEE = 2.0
_NOISE = np.linspace(-4.0, 4.0, 25)  # V has kinks, so even steps beat Gauss's nodes
_CHANCES = np.exp(-0.5 * _NOISE**2) / np.exp(-0.5 * _NOISE**2).sum()
_TRIES, _REFINEMENTS = 12, 6


@kernel
def _look_up(table: Array, eta: float, beta: float) -> float:
    """Bilinear interpolation. Past the last point the table is held."""
    last = len(table) - 1
    x = min(len(table) * abs(eta) / (_KNEE + abs(eta)), last)
    y = min(len(table) * abs(beta) / (_KNEE + abs(beta)), last)
    i, j = min(int(x), last - 1), min(int(y), last - 1)
    near = table[i, j] + (y - j) * (table[i, j + 1] - table[i, j])
    far = table[i + 1, j] + (y - j) * (table[i + 1, j + 1] - table[i + 1, j])
    return float(near + (x - i) * (far - near))


@kernel
def _one_step(eta: float, beta: float) -> float:
    """V₁ - 1: what the cautious law leaves of the error."""
    return eta**2 / (1.0 + beta**2)


@kernel
def _cost(excess: Array, eta: float, beta: float, nu: float) -> float:
    """E[η⁺² + V(η⁺, β⁺)], where ``excess`` tabulates V/(1 + `_one_step`), which varies slowly."""
    spread, mean = math.sqrt(1.0 + nu**2), eta + beta * nu
    cost = mean**2 + spread**2
    for k in range(len(_NOISE)):
        after, known = mean + spread * _NOISE[k], beta * spread + nu * _NOISE[k]
        cost += _CHANCES[k] * _look_up(excess, after, known) * (1.0 + _one_step(after, known))
    return cost


@kernel
def _best(excess: Array, eta: float, beta: float) -> tuple[float, float]:
    """The least cost for η, β ≥ 0, and its ν ≤ 0. There may be two minima, so it scans first."""
    cautious = eta * beta / (1.0 + beta**2)
    stride = (cautious + (2.0 + 0.3 * eta) / (1.0 + 0.25 * beta**2)) / _TRIES
    least, best = _cost(excess, eta, beta, -cautious), -cautious
    for k in range(_TRIES + 1):
        cost = _cost(excess, eta, beta, -k * stride)
        if cost < least:
            least, best = cost, -k * stride
    for _ in range(_REFINEMENTS):
        stride /= 2.0
        for nu in (best - stride, min(best + stride, 0.0)):
            cost = _cost(excess, eta, beta, nu)
            if cost < least:
                least, best = cost, nu
    return least, best


@kernel
def _back_up(excess: Array, out: Array) -> None:
    count = len(excess)
    for i in range(count):
        for j in range(count):
            eta, beta = _KNEE * i / (count - i), _KNEE * j / (count - j)
            out[i, j] = _best(excess, eta, beta)[0] / (1.0 + _one_step(eta, beta))


@dataclass(frozen=True, eq=False)
class DualProgramme(Saveable, kind="control.DualProgramme"):
    """The solution in the hyperstate η = y/σ and β = b̂/√P, with the input as ν = u√P/σ."""

    horizon: int
    _tables: Array = field(repr=False)

    def loss(self, eta: float = 0.0, beta: float = 0.0, steps: int | None = None) -> float:
        """The least expected Σ η² over the next ``steps``, divided by their number."""
        steps = self._steps(steps)
        return self._solve(eta, beta, steps)[0] / steps

    def move(self, eta: float, beta: float, steps: int | None = None) -> float:
        """The best ν with ``steps`` to go. It is positive where either sign would do."""
        size = -self._solve(eta, beta, self._steps(steps))[1]
        return -size if eta * beta > 0 else size

    def _steps(self, steps: int | None) -> int:
        return self.horizon if steps is None else check_count("steps", steps, 1, self.horizon)

    def _solve(self, eta: float, beta: float, steps: int) -> tuple[float, float]:
        point = np.abs(real_array("(eta, beta)", [eta, beta]))
        if point.max() > 1e100:
            raise ArgumentError(f"(eta, beta) is {eta, beta}; pass numbers below 1e100")
        return _best(self._tables[steps - 1], point[0], point[1])

    def to_dict(self) -> dict[str, Any]:
        return {"horizon": self.horizon}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Any:
        return dual_programme(fields["horizon"])


def dual_programme(horizon: int = 30) -> DualProgramme:
    """Solve V_T = min E[η⁺² + V_(T-1)], with η⁺ = η + βν + sε, β⁺ = βs + νε and s = √(1 + ν²).

    The plant is y⁺ = y + b u + e with an unknown constant b, as in Åström and Helmersson's study.

    >>> round(dual_programme(1).loss(eta=2.0, beta=1.0), 6)  # one step: the cautious law
    3.0
    """
    return _solved(check_count("horizon", horizon, 1, 1000))


@functools.lru_cache(maxsize=4)
def _solved(horizon: int) -> DualProgramme:
    tables = np.zeros((horizon, _POINTS, _POINTS))
    for steps in range(1, horizon):
        _back_up(tables[steps - 1], tables[steps])
    return DualProgramme(horizon, tables)
