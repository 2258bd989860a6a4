"""A verdict on a model: its fit, its residuals and the record's checks, taken together."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sysident.data.record import Data
from sysident.errors import SysidentError
from sysident.models.base import Initial, Model
from sysident.models.linear import LinearModel
from sysident.models.switched_model import SwitchedModel
from sysident.validation.checks import DataChecks, check_data
from sysident.validation.comparison import Comparison, compare
from sysident.validation.residuals import ResidualTests, residual_tests

_GOOD_FIT, _FAIR_FIT = 75.0, 40.0
_UNSTABLE_STEPS = 10


@dataclass(frozen=True, eq=False)
class Assessment:
    """``grade`` and ``headline`` are the verdict, and ``remarks`` the reasons for it.

    ``residuals`` or ``checks`` is None if the record cannot support it; ``skipped`` says why.
    """

    grade: Literal["good", "fair", "poor"]
    headline: str
    remarks: tuple[str, ...]
    warnings: tuple[str, ...]
    comparison: Comparison
    residuals: ResidualTests | None
    checks: DataChecks | None
    skipped: dict[str, str]


def fair_horizon(model: Model, test: Data) -> tuple[int | None, str]:
    """None if a simulation can judge the model; otherwise a prediction horizon, and why."""
    held_out = model.report and model.report.held_out
    if held_out and held_out.steps:
        return held_out.steps, "the model was chosen by prediction, and so is judged by it"
    if not model.nu:
        return 1, "the model has no input to simulate, so it is judged by prediction"
    if isinstance(model, SwitchedModel) and model.rule is None and len(model.modes) > 1:
        return 1, "the signals do not decide the mode, so the model is judged by prediction"
    if isinstance(model, LinearModel):
        poles = model.poles()
        growth = np.abs(poles) - 1 if model.dt else poles.real * test.dt
        if growth.max(initial=0.0) * len(test) > 1:
            return _UNSTABLE_STEPS, "the model is unstable, so it is judged by prediction"
    return None, ""


def assess(
    model: Model,
    test: Data,
    *,
    steps: int | None = None,
    initial: Initial = "estimate",
    fitted: bool = False,
) -> Assessment:
    """Judge a model on a record. ``fitted`` says that the model was fitted on it."""
    reason, skipped, residuals, checks = "", {}, None, None
    if steps is None and isinstance(test, Data):
        steps, reason = fair_horizon(model, test)
    score = compare(model, test, steps=steps, initial=initial)
    try:
        residuals = residual_tests(model, test)
    except SysidentError as error:
        skipped["residuals"] = str(error)
    try:
        checks = check_data(test, model)
    except SysidentError as error:
        skipped["checks"] = str(error)
    own = () if model.report is None else model.report.warnings
    messages = tuple(dict.fromkeys(own + score.warnings + (checks.warnings if checks else ())))
    seen = fitted or _is_training_record(model, test)
    remarks = [
        reason,
        "a one-step prediction is an easy test when the sampling is fast" * (steps == 1),
        "the model was fitted on this record, so expect a lower fit on a new one" * seen,
        *([] if residuals is None else _residual_remarks(residuals)),
    ]
    grade, headline = _verdict(score, residuals, bool(messages))
    found = tuple(filter(None, remarks))
    return Assessment(grade, headline, found, messages, score, residuals, checks, skipped)


def _is_training_record(model: Model, test: Data) -> bool:
    extremes = np.array([np.fmin.reduce(test.y), np.fmax.reduce(test.y)])
    report = model.report
    return (
        report is not None
        and len(test) >= report.samples
        and np.array_equal(extremes, report.y_range)
    )


def _residual_remarks(tests: ResidualTests) -> list[str]:
    tied = [name for j, name in enumerate(tests.inputs) if not tests.independent[:, j].all()]
    if tied:
        names = ", ".join(map(repr, tied))
        return [f"the errors still follow {names}, so the model misses some of that response"]
    if tests.white.all():
        return ["the errors look like pure noise, so these tests find nothing left to model"]
    unrelated = "are unrelated to the inputs, but " * bool(tests.inputs)
    return [f"the errors {unrelated}are not white, so the model of the noise is incomplete"]


def _verdict(
    score: Comparison, tests: ResidualTests | None, warned: bool
) -> tuple[Literal["good", "fair", "poor"], str]:
    known = score.fit[~np.isnan(score.fit)]
    if not len(known):
        return "fair", "This record cannot judge the model"
    only_noise = tests is not None and tests.white.all() and tests.independent.all()
    if known.min() >= _GOOD_FIT:
        if warned:
            return "fair", "The model fits this record well, but read the warnings"
        return "good", "The model fits this record well"
    if only_noise and known.min() > 0:
        return "fair", "The model fits as well as the noise in this record allows"
    if known.min() >= _FAIR_FIT:
        return "fair", "The model explains only part of this record"
    if known.max() >= _FAIR_FIT:
        return "poor", "The model does not explain every output of this record"
    return "poor", "The model does not explain this record"
