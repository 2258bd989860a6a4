"""Step and impulse responses, with confidence bands."""

import numpy as np

from sysident.errors import check_count, check_positive
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array
from sysident.plot.canvas import (
    GUIDE,
    Drawn,
    Target,
    band,
    colour,
    drawn,
    keep_in_view,
    label,
    legend,
    line,
    panels,
    short,
    with_unit,
)
from sysident.plot.systems import Models, linear_systems, paths, rates, with_margin

_POINTS, _MOST_SAMPLES = 600, 200_000


def step(
    model: Models,
    n: int | None = None,
    *,
    duration: float | None = None,
    confidence: float | None = 0.95,
    ax: Target = None,
) -> Drawn:
    """The response of each output (rows) to a unit step in each input (columns).

    It runs for ``n`` samples or for ``duration``, and by default until it settles. A fitted model
    has a band at the given ``confidence``. A switched model shows its modes.
    """
    return _responses(model, n, duration, confidence, ax, pulse=False)


def impulse(
    model: Models,
    n: int | None = None,
    *,
    duration: float | None = None,
    confidence: float | None = 0.95,
    ax: Target = None,
) -> Drawn:
    """As `step`, for a pulse: of height 1 for one sample, or in continuous time of area 1."""
    return _responses(model, n, duration, confidence, ax, pulse=True)


def _responses(
    models: Models,
    n: int | None,
    duration: float | None,
    confidence: float | None,
    ax: Target,
    *,
    pulse: bool,
) -> Drawn:
    systems = linear_systems(models)
    first = next(iter(systems.values()))
    shape = paths(first)
    if n is not None:
        duration = max(check_count("n", n, 1) - 1, 1) * first.sample_time()
    if duration is None:
        duration = max(map(_settling_time, systems.values()))
    duration = check_positive("duration", duration)
    curves = [_response(system, duration, confidence, pulse) for system in systems.values()]
    grid, entries = panels(ax, *shape, height=2.4 if shape[0] == 1 else 1.8), []
    for (i, j), panel in np.ndenumerate(grid):
        panel.axhline(0.0, color=GUIDE, linewidth=0.6)
        for number, (name, (time, values, margin)) in enumerate(zip(systems, curves, strict=True)):
            held, middle, half = bool(systems[name].dt), values[:, i, j], margin[:, i, j]
            entries.append((line(panel, time, middle, held=held, color=colour(number)), name))
            with np.errstate(invalid="ignore"):
                band(panel, time, middle - half, middle + half, colour(number), held=held)
        keep_in_view(panel, np.concatenate([[0.0], *(curve[1][:, i, j] for curve in curves)]))
    for panel, name in zip(grid[:, 0], first.outputs, strict=True):
        label(panel, y=with_unit(name, first.units.get(name)))
    for top, bottom, name in zip(grid[0], grid[-1], first.inputs, strict=True):
        size = f"1 {short(first.units[name])}" if first.units.get(name) else "1"
        label(top, top=f"{'Pulse' if pulse else 'Step'} of {size} in {short(name)}")
        label(bottom, x=with_unit("Time", first.time_unit))
    if len(systems) > 1:
        legend(grid[0, 0], entries[: len(systems)], above=False)
    return drawn(grid)


def _response(
    model: LinearModel, duration: float, confidence: float | None, pulse: bool
) -> tuple[Array, Array, Array]:
    dt = model.dt or _fine_step(model, duration)
    count = round(duration / dt) + 1

    def response(moved: LinearModel) -> Array:
        if pulse:
            return moved.impulse_response(count, dt=dt) / (1.0 if model.dt else dt)
        return moved.step_response(count, dt=dt)

    values, margin = with_margin(model, response, confidence)
    return dt * np.arange(count, dtype=np.float64), values, margin


def _fine_step(model: LinearModel, duration: float) -> float:
    """A step that draws a smooth curve, and follows the fastest oscillation."""
    cycles = np.abs(rates(model).imag).max(initial=0.0) * duration / (2 * np.pi)
    return duration / min(max(_POINTS, int(20 * cycles)), 20_000)


def _settling_time(model: LinearModel) -> float:
    """Long enough for the step response to settle, or to show how it grows."""
    poles, dt = rates(model), model.dt or 0.0
    slowest = 1e-7 * (1 / dt if dt else np.abs(poles).max(initial=0.0))
    if model.report is not None:  # a mode far slower than the record looks like an integrator
        slowest = max(slowest, 0.1 / (model.report.samples * model.report.dt))
    moving = poles[np.abs(poles) > slowest]
    speeds = np.maximum(np.abs(moving.real), 0.005 * np.abs(moving))
    growing = speeds[moving.real > 0]
    span = 3 / growing.max() if len(growing) else 7 / speeds.min(initial=np.inf)
    taps = float(model.realisation.order + np.max(model.realisation.lag, initial=0)) * dt
    span = span + 1.2 * float(model.delay.max()) + taps or 10.0
    if dt:
        span = min(max(span, 20 * dt), _MOST_SAMPLES * dt)
    if len(growing) or len(moving) < len(poles):
        return float(span)
    # A slow pole that a zero nearly cancels would leave the rest of the response unreadable.
    time, values, _ = _response(model, span, None, False)
    away = (np.abs(values - values[-1]) > 0.01 * np.abs(values).max(axis=0)).any(axis=(1, 2))
    return float(max(1.4 * time[away].max(initial=0.0), 10 * dt) or span)
