"""`GPC`: generalized predictive control on a model that keeps learning."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Limits
from sysident.control.forecasts import (
    Forecaster,
    Learner,
    Source,
    present_equation,
    slowest_input_lag,
)
from sysident.control.jumps import no_jumps
from sysident.control.objective import Objective
from sysident.control.predictive import Predictive
from sysident.control.probing import Probing
from sysident.control.programme import RESTRAINT, Programme
from sysident.errors import ArgumentError, check_count
from sysident.numerics.arrays import Array, broadcast

_LEVELS = np.linspace(0.1, 0.9, 5)  # of an input's range


class GPC(Predictive, kind="control.GPC"):
    """Clarke's generalized predictive control, on an online estimator or a fixed model.

    Each step updates the ``estimator`` and minimises Σ output_weight (y - target)² +
    Σ move_weight Δu² over ``horizon`` samples and ``moves`` moves. The target approaches the set
    point from the measurement as ``softening``ʲ. The prediction carries the present model error
    forward, so there is no offset. A nonlinear model is linearised along its predicted path,
    ``iterations`` times. Limits are as in `MPC`. Without a ``move_weight``, it follows the gain.

    While the model knows no effect of some input, the controller first moves the inputs at
    random by ``probe``, until their effect stands out from the noise. By default that grows from 5%
    to 40% of the span of ``u_limits``, or from 0.1. ``u0`` is the input before the first step.

    >>> import sysident as si
    >>> plant = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
    >>> gpc = GPC(si.recursive.ARX(na=1, nb=1), u_limits=(-5, 5))
    >>> si.control.simulate(plant, gpc, 1.0, steps=100).y[-1].round(3).tolist()
    [1.0]
    >>> gpc.estimator.model.A.round(3).tolist()
    [1.0, -0.9]
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *Predictive._MEMORY,
        *("_signals", "_shift", "_residuals", "_strength", "_jumps"),
        *("_probe_log", "_probe_centre", "_probed"),
    )

    def __init__(
        self,
        estimator: Source,
        horizon: int | None = None,
        moves: int = 2,
        *,
        move_weight: ArrayLike | None = None,
        output_weight: ArrayLike | None = None,
        softening: float = 0.7,
        u_limits: Limits = None,
        move_limits: Limits | float = None,
        y_limits: Limits = None,
        limit_weight: ArrayLike | None = None,
        iterations: int = 2,
        probe: ArrayLike | None = None,
        u0: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        lag = slowest_input_lag(estimator)
        nu, ny = estimator.nu, estimator.ny
        objective = Objective.checked(
            nu,
            ny,
            horizon=present_equation(estimator).f.history + 7 if horizon is None else horizon,
            moves=moves,
            move_weight=move_weight,
            output_weight=output_weight,
            softening=softening,
            move_limits=move_limits,
            y_limits=y_limits,
            limit_weight=limit_weight,
        )
        if objective.horizon < lag:
            raise ArgumentError(
                f"horizon is {horizon}, but an input first acts at lag {lag}; raise it"
            )
        start, dt = (
            (estimator.operating_input, estimator.stated_dt)
            if isinstance(estimator, Learner)
            else (estimator.u0, estimator.dt)
        )
        u0 = start if u0 is None else u0
        super().__init__(objective, nu, estimator.outputs, dt=dt, u_limits=u_limits, u0=u0)
        self._estimator, self._seed = estimator, check_count("seed", seed)
        self._iterations = check_count("iterations", iterations, 1, 100)
        self._probe = None if probe is None else np.abs(broadcast("probe", probe, (nu,)))
        self._forecaster = ahead = Forecaster(estimator, objective.horizon, objective.moves)
        self._signals, self._shift, self._residuals = ahead.signals, ahead.shift, ahead.residuals
        self._probing = test = Probing(ahead.f.taps, nu, ny, self._probe, seed)
        self._probe_log, self._probe_centre, self._probed = test.log, test.centre, test.count
        self._strength, self._jumps = np.zeros(nu), no_jumps(ny)
        self._linearise(self._moves)  # so that `gain` is known from the start
        self._signals[:], self._strength[:] = np.nan, 0.0

    @property
    def estimator(self) -> Source:
        """The estimator in use. The controller's arrays are sized for it, so it cannot be set."""
        return self._estimator

    @property
    def prediction(self) -> Array:
        """The outputs (horizon, ny) expected under `plan`, from the next sample on."""
        return self._signals[self._forecaster.now + 1 :, : self.ny].copy()

    def _observe(self, y: Array) -> None:
        if isinstance(self.estimator, Learner):
            if not self.samples:
                self.estimator.restart()  # time has passed since any earlier data
            self.estimator.advance(self._u, y)
        self._forecaster.advance(self._u, y)
        if self._probed.item() and np.isnan(y).any():
            self._probing.skip(self._u)

    def _follow(self, y: Array) -> None:
        self._probed[:] = 0

    def _linearise(self, plan: Array) -> None:
        objective = self._objective
        self._free[:], G = self._forecaster.linearised(self._u, plan)
        weight = objective.move_weight
        if weight is None:
            # It follows the gain slowly, so that no flat spot or wild estimate takes it along.
            energies = np.square(G[:, : self.nu]).reshape(-1, self.ny, self.nu).sum(axis=0)
            now, before = objective.output_weight @ energies, self._strength
            self._strength = np.where(before > 0, now.clip(0.95 * before, 1.05 * before), now)
            weight = RESTRAINT * self._strength
        self._programme = Programme(G, objective, weight)

    def _decide(self, r: Array, y: Array) -> Any:
        self._aim(r, y)
        self._moves[:] = 0.0
        self._linearise(self._moves)
        if (test := self._test_input(y)) is not None:
            return test
        fault = self._search() if self._forecaster.is_curved else self._solve()
        self._forecaster.path(self._u, self._moves)
        return fault or self._first_input()

    def _search(self) -> str | None:
        """Gauss-Newton steps, from the best of holding and of jumping to a few levels.

        From where it stands alone, a plan can stick on a plateau, or on a slope of the wrong sign.
        """
        best = min(self._starts(), key=self._cost)
        for turn in range(self._iterations):
            if turn or best.any():
                self._linearise(best)
            if fault := self._solve():
                return fault
            least = self._cost(best)
            for share in (1.0, 0.5, 0.2):
                plan = best + share * (self._moves - best)
                if self._cost(plan) <= least:
                    best = plan
                    break
            else:
                break
        self._moves[:] = best
        return None

    def _starts(self) -> Iterator[Array]:
        """Plans that meet the hard limits: each takes one input towards a level."""
        (low, high), f, moves = self.u_limits, self._forecaster.f, self._objective.moves
        first = np.zeros((moves, self.nu))
        first[0] = self._u.clip(low, high) - self._u
        yield first.ravel()
        if f.differenced or first.any():
            return
        reach = np.arange(1.0, moves + 1)[:, None, None] * self._objective.move_limits
        for j in range(self.nu):
            for centre, size in f.frame.T[f.taps[:, 0] == self.ny + j][:1]:
                span = np.array([low[j], high[j]])
                if not np.isfinite(span).all():
                    span = np.clip([centre - size, centre + size], *span)
                for level in (span[0] + _LEVELS * (span[1] - span[0])).tolist():
                    plan = first.copy()
                    plan[:, j] = np.minimum(
                        np.maximum(level - self._u[j], reach[:, 0, j]), reach[:, 1, j]
                    )
                    plan[1:] -= plan[:-1].copy()
                    yield plan.ravel()

    def _cost(self, moves: Array) -> float:
        return self._programme.cost(self._forecaster.path(self._u, moves), self._target, moves)

    def _test_input(self, y: Array) -> Array | None:
        """A model that knows no effect of an input would never move it, and so never learn."""
        if not self._probed.item():
            effects = self._programme.G[:, : self.nu].any(axis=0)
            if effects.all() or np.isnan(self._free[0]) or not isinstance(self.estimator, Learner):
                return None
        wanted = self._probing.next_input(self._u, y, self.u_limits)
        if wanted is None:
            self._strength[:] = 0.0
            self._linearise(self._moves)
            return None
        self.status = "probing: the effect of the inputs is not yet known"
        return np.asarray(self._u + np.clip(wanted - self._u, *self._objective.move_limits))

    def resume(self, memory: dict[str, Any]) -> None:
        super().resume(memory)
        check_count("the saved count of probes", self._probed.item(), 0, len(self._probe_log) - 1)

    def _settings(self) -> dict[str, Any]:
        own = {"estimator": self.estimator, "iterations": self._iterations, "probe": self._probe}
        return super()._settings() | own | {"seed": self._seed}
