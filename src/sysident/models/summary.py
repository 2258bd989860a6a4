"""A linear model in an engineer's terms: gains, time constants, resonances and dead times."""

from collections.abc import Callable

import numpy as np

from sysident.models.linear import LinearModel
from sysident.models.text import estimate_text, horizon_text
from sysident.numerics.arrays import Array

_MOST_MODES = 8
_MOST_PARAMETERS_FOR_ERRORS = 500


def mode_table(model: LinearModel) -> Array:
    """A row for each real pole or complex pair, slowest first: time constant, frequency, damping.

    The time constant is negative for a growing mode. The frequency is 0 for a real pole that does
    not alternate in sign.
    """
    poles = model.poles()
    poles = poles[(poles.imag >= 0) & ((poles != 0) | (model.dt is None))]
    rates = np.log(poles) / model.dt if model.dt else poles
    rates = rates[np.argsort(-rates.real, kind="stable")]
    with np.errstate(divide="ignore", invalid="ignore"):
        sizes = np.abs(rates)
        return np.column_stack([-1 / rates.real, sizes * (rates.imag != 0), -rates.real / sizes])


def with_errors(
    model: LinearModel, quantity: Callable[[LinearModel], Array]
) -> tuple[Array, Array]:
    """A quantity and its standard errors, which are NaN where the model has no covariance."""
    values, report = quantity(model), model.report
    if (
        report is None
        or report.covariance is None
        or len(report.covariance) > _MOST_PARAMETERS_FOR_ERRORS
    ):
        return values, np.full(values.shape, np.nan)
    return values, model.standard_error(quantity)


def describe(model: LinearModel) -> str:
    """The text that a linear model prints."""
    unit = model.time_unit
    clock = f"sampled every {model.dt:g} {unit}" if model.dt else f"continuous, time in {unit}"
    signals = ", ".join(model.inputs) + " -> " * bool(model.nu) + ", ".join(model.outputs)
    lines = [*model.equations(), *_path_lines(model), *_mode_lines(model)]
    levels = zip(model.inputs + model.outputs, np.concatenate([model.u0, model.y0]), strict=True)
    if model.u0.any() or model.y0.any():
        point = (
            f"{name} = {level:.6g} {model.units.get(name, '')}".strip() for name, level in levels
        )
        lines.append("operating point: " + ", ".join(point))
    if (report := model.report) is not None:
        lines.append(
            f"fitted by {report.method} on {report.samples} samples: loss {report.loss:.4g}, "
            f"BIC {report.bic:.1f}"
        )
        if (score := report.held_out) is not None:
            fits = ", ".join(
                f"{name} {fit:.1f}%" for name, fit in zip(model.outputs, score.fit, strict=True)
            )
            lines.append(f"fit: {fits} ({horizon_text(score.steps)}; {score.method})")
        lines += [f"warning: {message}" for message in report.warnings]
    return "\n  ".join([f"{type(model).__name__} model, {signals}, {clock}", *lines])


def _path_lines(model: LinearModel) -> list[str]:
    gains, errors = with_errors(model, lambda moved: moved.dc_gain())
    lines = []
    for i, j in np.ndindex(gains.shape):
        output, source = model.outputs[i], model.inputs[j]
        units = [model.units.get(name) for name in (output, source)]
        line = f"gain {source} -> {output}: {estimate_text(gains.item(i, j), errors.item(i, j))}"
        line += f" {units[0]} per {units[1]}" if all(units) else ""
        delay = model.delay[i, j]
        lines.append(line + (f", dead time {delay:g} {model.time_unit}" if delay else ""))
    return lines


def _mode_lines(model: LinearModel) -> list[str]:
    modes, errors = with_errors(model, mode_table)
    lines, unit = [], model.time_unit
    for (constant, frequency, damping), error in zip(modes[:_MOST_MODES], errors, strict=False):
        if frequency:
            lines.append(
                f"oscillation: {estimate_text(frequency, error[1])} rad/{unit}, "
                f"damping {estimate_text(damping, error[2])}"
            )
        elif abs(constant) > 1e9 * (model.dt or 1e6):
            lines.append("integrator")
        else:
            kind = "time constant" if constant > 0 else "unstable, growing with time constant"
            lines.append(f"{kind}: {estimate_text(abs(constant), error[0])} {unit}")
    if len(modes) > _MOST_MODES:
        lines.append(f"and {len(modes) - _MOST_MODES} faster modes")
    return lines
