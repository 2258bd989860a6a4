"""The linear systems behind a plot, with their uncertainty."""

from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from sysident.errors import ArgumentError, ModelError, check_positive
from sysident.models.base import Model
from sysident.models.frequency_data import FrequencyResponse
from sysident.models.linear import LinearModel
from sysident.models.summary import with_errors
from sysident.models.switched_model import SwitchedModel
from sysident.numerics.arrays import Array, Complex
from sysident.plot.canvas import named

Models = Model | Sequence[Model] | Mapping[str, Model]


def linear_or_none(model: object) -> LinearModel | None:
    """The model if it is linear, or the state space of physical equations that are."""
    if isinstance(model, LinearModel):
        return model
    physical: Any = model  # by its attributes, since importing the grey box is slow
    is_linear = getattr(getattr(physical, "equations", None), "is_linear", False)
    return physical.to_state_space() if is_linear else None


def linear_systems(models: Any, *, measured: bool = False) -> dict[str, Any]:
    """Linear models by name, and if ``measured`` also responses. A switched one gives its modes."""
    found: dict[str, Any] = {}
    given = named(models, "model")
    for name, model in given.items():
        if isinstance(model, SwitchedModel):
            prefix = f"{name}, " * (len(given) > 1)
            found |= {f"{prefix}mode {k}": mode for k, mode in enumerate(model.modes)}
        elif (linear := linear_or_none(model)) is not None:
            found[name] = linear
        elif measured and isinstance(model, FrequencyResponse):
            shown = name if isinstance(models, Mapping) else name.replace("model", "measured")
            found[shown] = model
        else:
            raise (ModelError if isinstance(model, Model) else ArgumentError)(
                f"this plot needs a linear model, but was given a {type(model).__name__}"
                + "; plot.compare shows any model" * isinstance(model, Model)
            )
    if len({(len(m.outputs), len(m.inputs), m.time_unit) for m in found.values()}) > 1:
        raise ArgumentError("the models differ in their numbers of channels or their time unit")
    return found


def paths(system: LinearModel | FrequencyResponse) -> tuple[int, int]:
    """The numbers of outputs and inputs, if there is any input to respond to."""
    if not system.inputs:
        raise ModelError("the model has no input, so it has no response to plot")
    return len(system.outputs), len(system.inputs)


def gain_unit(system: LinearModel | FrequencyResponse, output: int, source: int) -> str | None:
    """The output's unit per that of the input, if both are known."""
    units = [system.units.get(name) for name in (system.outputs[output], system.inputs[source])]
    return f"{units[0]} per {units[1]}" if all(units) else None


def rates(model: LinearModel) -> Complex:
    """The poles in s. Those of a pure delay are left out."""
    roots = model.poles()
    return np.asarray(np.log(roots[np.abs(roots) > 1e-9]) / model.dt) if model.dt else roots


def quantile(confidence: float | None) -> float:
    """The half-width of a band in standard errors; NaN for no band."""
    if confidence is None:
        return float("nan")
    if check_positive("confidence", confidence) >= 1:
        raise ArgumentError(f"confidence is {confidence}; pass a share below 1, such as 0.95")
    return NormalDist().inv_cdf((1 + confidence) / 2)


def with_margin(
    model: LinearModel, quantity: Callable[[LinearModel], Array], confidence: float | None
) -> tuple[Array, Array]:
    """A quantity and the half-width of its band, which is NaN where there is none."""
    width = quantile(confidence)
    with np.errstate(all="ignore"):
        values, errors = with_errors(model, quantity) if confidence else (quantity(model),) * 2
        return values, width * errors
