"""`SelfTuner`: a recursive estimator and a design, joined by certainty equivalence."""

from typing import Any, ClassVar, Self, Unpack

import numpy as np

from sysident.control.adaptive import LearningController
from sysident.control.controller import Limits
from sysident.control.rst import REFUSALS, RST, Design, checked_goal, law_length
from sysident.control.rst_kernels import AUTOMATIC
from sysident.control.self_tuning_step import control, remember, retune
from sysident.control.supervision import (
    DOUBTFUL,
    FAILED,
    FAILED_BEFORE,
    TIGHT,
    TOO_EARLY,
    UNEXCITED,
    UNTIMELY,
)
from sysident.control.tuner_state import (
    DESIGNED,
    FAILURES,
    NOTES,
    POWER,
    QUIET,
    RESTS,
    SAFE_INPUT,
    USUAL,
    Tuner,
)
from sysident.errors import ArgumentError, ModelError, check_flag
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import entry_point
from sysident.recursive.polynomials import ARX, PolynomialEstimator

_DIRECT_POLES = (0.7,)
_REASONS = REFUSALS | {
    TOO_EARLY: "too few samples have been learned",
    UNEXCITED: "the plant is unexcited, so there is nothing to learn from",
    FAILED: "the loop lost stability, so it was opened to learn the plant afresh",
    FAILED_BEFORE: "the output is still far off after the loop lost stability",
    UNTIMELY: "a new law would upset the move that is under way",
    TIGHT: "the new law has too little gain margin",
    DOUBTFUL: "the estimate is too doubtful for a new design",
}


class SelfTuner(LearningController, kind="control.SelfTuner"):
    """Estimate A y = B u + C e, and at every sample redesign the law R u = T r - S y.

    The designs and their settings are those of `design_rst`. A ``direct`` tuner estimates R and S
    themselves, and cancels the plant's zeros. While ``supervised``, a new law is adopted only if
    the estimate supports it; otherwise the last good one stays, and ``status`` says why. Until
    there is a law, from the data or from the estimator's first guess, the input is a seeded
    signal of size ``probe`` about ``u0``. The default estimator is an ARX of order 4.

    >>> import sysident as si
    >>> plant = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5])
    >>> run = si.control.simulate(plant, SelfTuner(), 10.0, steps=150, load=0.3)
    >>> run.y[-1].round(3).tolist()
    [10.0]
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *LearningController._MEMORY,
        *("_law", "_past", "_designed_for", "_notes", "_outputs"),
    )

    def __init__(
        self,
        estimator: PolynomialEstimator | None = None,
        *,
        direct: bool = False,
        supervised: bool = True,
        probe: float | None = None,
        seed: int = 0,
        u_limits: Limits = None,
        u0: float | None = None,
        **design: Unpack[Design],
    ) -> None:
        if estimator is None:
            estimator = ARX(4, 4, smoothing=0.7, forgetting=0.995, robust=True, detect_changes=True)
        super().__init__(estimator, probe=probe, seed=seed, u_limits=u_limits, u0=u0)
        self.direct, self._plant_estimator = check_flag("direct", direct), estimator
        self._given |= {"direct": direct, "supervised": supervised} | dict(design)
        for name in {"poles", "observer"} & design.keys():
            if self._given[name] is not None:
                self._given[name] = np.array(self._given[name])
        integral = False if direct else None
        if direct and design.get("design") is None and design.get("poles") is None:
            design["poles"] = _DIRECT_POLES
        self._goal = checked_goal(design, wandering=estimator.differenced, integral=integral)
        na, nb, nc, _, _, nk = (int(order.item()) for order in estimator.orders)
        length, self._outputs = law_length(self._goal, na + nb + nc + nk), np.zeros(0)
        if direct:
            na, nb, nc = self._go_direct(na, nb, nk)
        self._law, self._past = np.zeros((3, length)), np.zeros((3, length))
        self._designed_for, self._notes = np.zeros(na + nb + nc + 1), np.zeros(NOTES)
        memory = self._law, self._past, self._designed_for, self._notes
        # Minimum variance is the exception to pausing: the noise is what it must learn from.
        pauses, self._resting = design.get("design") != "minimum_variance", False
        weighs = self._goal.weight == AUTOMATIC
        foresees = self._goal.integral and not estimator.differenced
        habits = self.direct, check_flag("supervised", supervised), pauses, weighs, foresees
        self._tuner = Tuner(*memory, na, nb, nc, nk, *habits)
        self._retune = entry_point(retune, self._tuner, self._goal, self._estimator.bank, False)
        if not estimator.samples and estimator.theta.any():
            self._retune(self._tuner, self._goal, self._estimator.bank, True)
            self._notes[USUAL] = np.inf  # with no probing, nothing says what error is too large

    def _go_direct(self, na: int, nb: int, nk: int) -> tuple[int, int, int]:
        """Set up the regression of A_m A_o y(t + d) on u and y. Returns its orders."""
        goal, plant = self._goal, self.estimator
        if goal.weight or goal.integral:
            raise ArgumentError(
                "a direct self-tuner takes poles= or design='minimum_variance', and no integral "
                "action; with forgetting, its estimator's constant removes a load"
            )
        if plant.samples or plant.theta.any():
            raise ArgumentError("a direct self-tuner cannot use a plant's estimate; pass a new ARX")
        self._goal = goal = goal._replace(poles=goal.poles if len(goal.poles) else np.ones(1))
        self._filter = np.convolve(goal.poles, goal.observer)
        self._outputs = np.full(len(self._filter) + 1, np.nan)
        counts = [nb + nk - 1, max(na, len(self._filter) - nk, 1)]
        self._estimator = ARX(0, counts, nk, **plant.learning)
        return counts[1], counts[0], 0

    @property
    def law(self) -> RST:
        """The law in use."""
        if not self._notes[DESIGNED]:
            raise ModelError(f"there is no law yet; the status is {self.status!r}")
        return RST.from_rows(self._law)

    def _learn(self, u: float, y: float) -> None:
        # A loop at rest shows only its noise, which would wash out what is known of the plant.
        self._resting = remember(self._past, self._notes, u, y)
        self._estimator.paused = self._resting
        if self.direct:
            outputs = self._outputs
            outputs[1:], outputs[0] = outputs[:-1], y
            self._estimator.advance(np.array([u, outputs[1]]), float(self._filter @ outputs[:-1]))
        else:
            self._estimator.advance(u, y)
        self._estimator.paused = False

    def _decide(self, r: Array, y: Array) -> float:
        verdict = UNEXCITED
        if not self._resting:
            verdict = self._retune(self._tuner, self._goal, self._estimator.bank, False)
        if verdict == FAILED:
            self._rest[0], self._probed[0] = self._notes[SAFE_INPUT], 0
            # A plant that can wait starts afresh: a burst may leave an unstable factor in A and B.
            self.estimator.reset(keep=not self._notes[RESTS])
        u = control(self._law, self._past, self._notes, r.item())
        if not self._notes[DESIGNED]:
            far_off = self._notes[FAILURES] > 0 and self._notes[POWER] > self._notes[USUAL] / 4
            return self._probing_move(_REASONS[verdict], growing=not far_off)
        if verdict:
            self.status = f"kept the last design: {_REASONS[verdict]}"
        return u

    def _follow(self, y: Array) -> None:
        super()._follow(y)
        self._retune(self._tuner, self._goal, self._estimator.bank, False)
        self._notes[QUIET] = 0.0  # there is no set point to rest on

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"estimator": self._plant_estimator.copy()}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"regression": self.estimator.copy() if self.direct else None}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        tuner = super().from_dict(fields)
        if tuner.direct:
            tuner.estimator.resume(fields["regression"].to_dict()["memory"])
        return tuner
