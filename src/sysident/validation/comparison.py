"""Score a model on a record."""

from dataclasses import dataclass, field

import numpy as np

from sysident.data.record import Data
from sysident.errors import DataError, warn
from sysident.models.base import Initial, Model, check_model
from sysident.models.report import RANGE_MARGIN
from sysident.models.text import horizon_text
from sysident.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Comparison:
    """``fit`` = 100 (1 - |y - ŷ| / |y - mean y|) and ``rmse`` for each output.

    ``steps`` is the horizon, or None for a simulation. ``initial`` says where the state came from.
    Passing ``initial_state`` as ``initial=`` repeats ``y_hat``.
    """

    fit: Array
    rmse: Array
    y_hat: Array = field(repr=False)
    initial_state: Array = field(repr=False)
    steps: int | None
    initial: str
    outputs: tuple[str, ...]
    warnings: tuple[str, ...] = ()

    @property
    def method(self) -> str:
        """The horizon and the initial state, in words."""
        return f"{horizon_text(self.steps)}, {self.initial}"

    def __str__(self) -> str:
        scores = zip(self.outputs, self.fit, self.rmse, strict=True)
        return "\n".join(
            f"{name}: fit {fit:.2f}%, RMSE {rmse:.4g} ({self.method})" for name, fit, rmse in scores
        )


def scores(y: Array, y_hat: Array) -> tuple[Array, Array]:
    """The fit and RMSE of each output over the samples that have both values.

    NaN marks a sample that is missing, or that the model makes no claim about. The samples from an
    overflow on are not excused: they give a fit of -inf.
    """
    fit, rmse = np.full((2, y.shape[1]), np.nan)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        for i, (measured, modelled) in enumerate(zip(y.T, y_hat.T, strict=True)):
            both = ~np.isnan(measured) & ~np.isnan(modelled)
            if np.isinf(modelled).any():
                fit[i], rmse[i] = -np.inf, np.inf
            elif both.any():
                rmse[i] = np.sqrt(np.mean((measured[both] - modelled[both]) ** 2))
                fit[i] = (
                    100 * (1 - rmse[i] / measured[both].std()) if np.ptp(measured[both]) else np.nan
                )
    return fit, rmse


def range_warnings(model: Model, data: Data) -> list[str]:
    """A message for each input that goes well outside the range that the model was fitted on."""
    if model.report is None:
        return []
    if data.nu != model.nu:
        raise DataError(f"the model has {model.nu} inputs, but the data has {data.nu}")
    messages = []
    for name, signal, (low, high) in zip(
        model.inputs, data.u.T, model.report.u_range.T, strict=True
    ):
        least, most = np.fmin.reduce(signal), np.fmax.reduce(signal)
        if max(low - least, most - high) > RANGE_MARGIN * (high - low):
            messages.append(
                f"input {name!r} runs from {least:.6g} to {most:.6g}, outside the fitted range of "
                f"{low:.6g} to {high:.6g}, so the model is extrapolating"
            )
    return messages


def compare(
    model: Model, data: Data, *, steps: int | None = None, initial: Initial = "estimate"
) -> Comparison:
    """Simulate a record, or predict it ``steps`` ahead, and score the result.

    Estimating the initial state on the scored record flatters a model of high order. For a strict
    score, pass the record that came just before as ``initial``.

    >>> import sysident as si
    >>> model = si.Polynomial(A=[1, -0.5], B=[0, 1])
    >>> print(compare(model, si.Data(y=[8, 5, 2.5, 2.25], u=[1, 0, 1, 0])).fit.round(6))
    [100.]
    """
    check_model(model, "compare(model, data)")
    y_hat, state = model.respond(data, steps=steps, initial=initial)
    fit, rmse = scores(data.y, y_hat)
    if np.isnan(rmse).all():
        raise DataError("no sample has both a measured output and a response to score")
    messages = range_warnings(model, data)
    for name, score, error in zip(model.outputs, fit, rmse, strict=True):
        if np.isnan(score):
            cause = "has no measured sample" if np.isnan(error) else "is constant"
            messages.append(f"output {name!r} {cause} in this record, so it has no fit")
        elif score < -1e4 and steps is None:
            messages.append(
                f"the simulation of {name!r} is far off or diverges; if the plant is unstable, "
                "validate by prediction, with steps=10"
            )
    warn(messages)
    if isinstance(initial, str):
        origin = {"estimate": "initial state estimated", "rest": "from rest"}.get(
            initial, "from steady state"
        )
    else:
        origin = (
            "state carried on from the past" if isinstance(initial, Data) else "from a given state"
        )
    return Comparison(fit, rmse, y_hat, state, steps, origin, model.outputs, tuple(messages))
