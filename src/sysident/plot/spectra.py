"""Bode diagrams, and maps of poles and zeros."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from sysident.errors import ArgumentError
from sysident.models.base import Model
from sysident.models.frequency_data import FrequencyResponse, checked_frequencies
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array
from sysident.plot.canvas import (
    GUIDE,
    Drawn,
    Target,
    band,
    colour,
    drawn,
    label,
    legend,
    line,
    panels,
    short,
    with_unit,
)
from sysident.plot.systems import (
    Models,
    gain_unit,
    linear_systems,
    paths,
    quantile,
    rates,
    with_margin,
)

System = Model | FrequencyResponse
_POINTS = 600


def bode(
    model: System | Sequence[System] | Mapping[str, System],
    w: ArrayLike | None = None,
    *,
    confidence: float | None = 0.95,
    ax: Target = None,
) -> Drawn:
    """Gain and phase against frequency: two rows for each output, and a column for each input.

    It takes linear models and `FrequencyResponse`s. ``w`` is in radians per time unit.
    """
    systems = linear_systems(model, measured=True)
    first = next(iter(systems.values()))
    ny, nu = paths(first)
    w = _frequencies(list(systems.values())) if w is None else np.sort(checked_frequencies(w, None))
    curves = [_curve(system, w[w > 0], confidence) for system in systems.values()]
    grid, entries = panels(ax, 2 * ny, nu, height=1.8 if ny == 1 else 1.3), []
    exact = [c for c, s in zip(curves, systems.values(), strict=True) if isinstance(s, Model)]
    for i, j in np.ndindex(ny, nu):
        guide = next(((x, _aligned(x, values[1, :, i, j], None)) for x, values, _ in exact), None)
        gain, phase = grid[2 * i, j], grid[2 * i + 1, j]
        for number, (name, (x, values, margins)) in enumerate(zip(systems, curves, strict=True)):
            (size, angle), (ratio, turn) = values[:, :, i, j], margins[:, :, i, j]
            measured = isinstance(systems[name], FrequencyResponse)
            angle = np.degrees(_aligned(x, angle, guide if measured else None))
            style: dict[str, Any] = {"color": colour(number)}
            if measured:
                style |= {"linestyle": "none", "marker": ".", "markersize": 3}
            entries.append((line(gain, x, np.exp(size), **style), name))
            line(phase, x, angle, **style)
            # Past a factor of ten, or half a turn, a first-order band says only "unknown".
            ratio, turn = np.minimum(ratio, np.log(10)), np.degrees(np.minimum(turn, np.pi))
            band(gain, x, np.exp(size - ratio), np.exp(size + ratio), colour(number))
            band(phase, x, angle - turn, angle + turn, colour(number))
        gain.set_xscale("log")
        phase.set_xscale("log")
        if any(np.isfinite(values[0, :, i, j]).any() for _, values, _ in curves):
            gain.set_yscale("log")
        phase.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 1.8, 3.6, 4.5, 9]))
        title = f"{short(first.inputs[j])} → {short(first.outputs[i])}"
        label(gain, y=with_unit("Gain", gain_unit(first, i, j)), top=title)
        label(phase, y="Phase [°]" if j == 0 else None)
        label(grid[-1, j], x=with_unit("Frequency", f"rad/{first.time_unit}"))
    if len(systems) > 1:
        legend(grid[0, 0], entries[: len(systems)], above=False)
    return drawn(grid)


def _frequencies(systems: list[Any]) -> Array:
    """A grid that covers every corner, and has a point on each resonance."""
    lows, highs, peaks = [], [], []
    for system in systems:
        if isinstance(system, FrequencyResponse):
            continue
        poles, delay = rates(system), system.delay.max()
        corners = np.abs(np.append(poles, 1 / delay if delay else []))
        top = np.pi / system.dt if system.dt else corners.max(initial=0.0) or 1.0
        lows.append(corners[corners > 1e-7 * top].min(initial=top / (10 if system.dt else 1)) / 20)
        highs.append(top if system.dt else min(20 * top, 10 / delay if delay else np.inf))
        peaks.append(np.abs(poles.imag[np.abs(poles.real) > 1e-9 * np.abs(poles)]))
    measured = [s.w[s.w > 0] for s in systems if isinstance(s, FrequencyResponse)]
    if measured:
        lows, highs = (
            [w.min(initial=np.inf) for w in measured],
            [w.max(initial=0) for w in measured],
        )
    if not min(lows) <= max(highs):
        raise ArgumentError("the response has no frequency above 0 to plot")
    w = np.unique(np.concatenate([np.geomspace(min(lows), max(highs), _POINTS), *peaks]))
    return np.asarray(w[(w >= min(lows)) & (w <= max(highs))])


def _curve(
    system: LinearModel | FrequencyResponse, w: Array, confidence: float | None
) -> tuple[Array, Array, Array]:
    """The frequencies; ln gain and phase (2, n, ny, nu); and the half-widths of their bands."""
    if not len(w):
        raise ArgumentError("w has no frequency above 0 to plot")
    with np.errstate(all="ignore"):
        if isinstance(system, FrequencyResponse):
            known = system.within(w[0], w[-1])
            errors = np.nan if known.standard_error is None else known.standard_error
            # The error is a circle, half of whose variance lies along each of gain and phase.
            margin = quantile(confidence) * errors / known.magnitude / np.sqrt(2)
            return known.w, np.array([np.log(known.magnitude), known.phase]), np.array([margin] * 2)
        w = w[w * (system.dt or 0.0) <= np.pi * (1 + 1e-9)]
        response = system.frequency_response(w)

        def change(moved: LinearModel) -> Array:
            ratio = np.log(moved.frequency_response(w) / response)
            return np.array([ratio.real, ratio.imag])

        # A dead time turns the phase too fast to unwrap, so it is taken out and put back.
        lag = w[:, None, None] * system.delay
        phase = np.unwrap(np.angle(np.nan_to_num(response) * np.exp(1j * lag)), axis=0) - lag
        values = np.array([np.log(np.abs(response)), phase])
        values[:, ~np.isfinite(values[0])] = np.nan
        return w, values, with_margin(system, change, confidence)[1]


def _aligned(x: Array, phase: Array, guide: tuple[Array, Array] | None) -> Array:
    """Moved by whole turns: each point to lie near the guide's phase, or all to start at a lag."""
    gaps = np.append(-np.pi / 3 - phase[~np.isnan(phase)], 0.0)[:1]
    if guide is not None and len(guide[0]):
        gaps = np.nan_to_num(np.interp(x, *guide) - phase)
    return np.asarray(phase + 2 * np.pi * np.round(gaps / (2 * np.pi)))


def poles(model: Models, *, ax: Target = None) -> Drawn:
    """Poles (crosses) and zeros (circles), with the edge of stability."""
    systems = linear_systems(model)
    first = next(iter(systems.values()))
    if len({system.dt is None for system in systems.values()}) > 1:
        raise ArgumentError(
            "discrete and continuous poles lie in different planes; convert a model"
        )
    roots = [(m.poles(), m.zeros() if m.nu else np.zeros(0, complex)) for m in systems.values()]
    grid: NDArray[Any] = panels(ax, 1, height=3.0)
    panel, entries = grid[0, 0], []
    for number, (name, (crosses, circles)) in enumerate(zip(systems, roots, strict=True)):
        style = {"color": colour(number), "linestyle": "none", "markersize": 7}
        (marks,) = panel.plot(crosses.real, crosses.imag, marker="x", markeredgewidth=1.5, **style)
        entries.append((marks, name if len(systems) > 1 else "poles"))
        (marks,) = panel.plot(circles.real, circles.imag, marker="o", fillstyle="none", **style)
        entries += [(marks, "zeros")] * (len(systems) == 1 and len(circles) > 0)
    panel.axhline(0.0, color=GUIDE, linewidth=0.6, zorder=1)
    panel.axvline(0.0, color=GUIDE, linewidth=0.6 if first.dt else 1.2, zorder=1)
    unit = None if first.dt else f"1/{first.time_unit}"
    if first.dt:
        circle = np.exp(2j * np.pi * np.linspace(0, 1, 200))
        panel.plot(circle.real, circle.imag, color=GUIDE, linewidth=1.2, zorder=1)
        reach = 3 * max(np.abs(crosses).max(initial=1.0) for crosses, _ in roots)
        # A zero far outside would shrink the unit circle to a dot.
        if far := sum(int((np.abs(circles) > reach).sum()) for _, circles in roots):
            near = np.abs(np.concatenate([[1.0], *(part for pair in roots for part in pair)]))
            edge = 1.1 * near[near <= reach].max()
            panel.set(xlim=(-edge, edge), ylim=(-edge, edge))
            note = f"{far} zero{'s' * (far > 1)} out of view"
            panel.text(0.02, 0.02, note, transform=panel.transAxes, fontsize="small")
        panel.set_aspect("equal")
    label(panel, x=with_unit("Real part", unit), y=with_unit("Imaginary part", unit))
    legend(panel, entries)
    return drawn(grid)
