"""Signals against time: a record, a model beside it, and a closed-loop run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sysident.control.closed_loop import ClosedLoop
from sysident.data.record import Data, Experiments, as_experiments
from sysident.errors import ArgumentError
from sysident.models.base import Initial, Model
from sysident.models.text import horizon_text
from sysident.plot.canvas import (
    GUIDE,
    MEASURED,
    Drawn,
    Target,
    colour,
    drawn,
    keep_in_view,
    label_signals,
    legend,
    line,
    named,
    panels,
)
from sysident.validation import comparison
from sysident.validation.comparison import Comparison

_MOST_NAMED_EXPERIMENTS = 8


def data(data: Experiments, *, ax: Target = None) -> Drawn:
    """One panel for each output and then each input. Several experiments are overlaid."""
    records = as_experiments(data)
    first, entries = records[0], []
    grid = panels(ax, first.ny + first.nu, height=1.5)
    for number, record in enumerate(records):
        time = record.time - (record.start if len(records) > 1 else 0.0)
        for row, signal in enumerate([*record.y.T, *record.u.T]):
            is_input = row >= first.ny
            shade = colour(number) if len(records) > 1 else colour(is_input)
            held = is_input and record.hold == "zero"
            artist = line(grid[row, 0], time, signal, held=held, color=shade, linewidth=1.0)
        entries.append((artist, f"experiment {number + 1}"))
    if len(records) == 1 and first.reference is not None and first.reference.shape == first.y.shape:
        for panel, signal in zip(grid[:, 0], first.reference.T, strict=False):
            artist = line(panel, first.time, signal, held=True, color=MEASURED, linestyle="--")
        legend(grid[0, 0], [(artist, "set point")])
    elif 1 < len(records) <= _MOST_NAMED_EXPERIMENTS:
        legend(grid[0, 0], entries)
    label_signals(grid, first.outputs + first.inputs, first)
    return drawn(grid)


def compare(
    model: Model | Sequence[Model] | Mapping[str, Model],
    data: Data,
    *,
    steps: int | None = None,
    initial: Initial = "estimate",
    ax: Target = None,
) -> Drawn:
    """The measured outputs beside those of one or more models, with their fits.

    ``steps`` and ``initial`` are as in `sysident.compare`. A dict names the models.
    """
    results = {
        horizon_text(steps) if isinstance(model, Model) else name: comparison.compare(
            one, data, steps=steps, initial=initial
        )
        for name, one in named(model, "model").items()
    }
    return comparisons(results, data, ax=ax)


def comparisons(results: Mapping[str, Comparison], data: Data, *, ax: Target = None) -> Drawn:
    """`compare`, for results that are already known."""
    grid = panels(ax, data.ny, height=2.2)
    for output, panel in enumerate(grid[:, 0]):
        measured = data.y[:, output]
        entries = [(line(panel, data.time, measured, color=GUIDE, linewidth=1.6), "measured")]
        for number, (name, result) in enumerate(results.items()):
            artist = line(panel, data.time, result.y_hat[:, output], color=colour(number))
            entries.append((artist, f"{name}: {fit_text(result.fit[output])}"))
        keep_in_view(panel, measured)
        legend(panel, entries)
    label_signals(grid, data.outputs, data)
    return drawn(grid)


def fit_text(fit: float) -> str:
    """A fit in words, which stay short when it is hopeless."""
    return "no fit" if np.isnan(fit) else "diverges" if fit < -1e4 else f"fit {fit:.1f}%"


def closed_loop(
    run: ClosedLoop | Sequence[ClosedLoop] | Mapping[str, ClosedLoop], *, ax: Target = None
) -> Drawn:
    """Each output with its set point, and each input with its limits. A dict names the runs."""
    runs = named(run, "run")
    first = next(iter(runs.values()))
    for one in runs.values():
        if not isinstance(one, ClosedLoop):
            raise ArgumentError(f"run is a {type(one).__name__}; pass what control.simulate gave")
        if (len(one.outputs), len(one.inputs)) != (len(first.outputs), len(first.inputs)):
            raise ArgumentError("the runs differ in their numbers of inputs and outputs")
    ny = len(first.outputs)
    grid = panels(ax, ny + len(first.inputs), height=1.8)
    entries: list[tuple[Any, str]] = []
    for number, (name, one) in enumerate(runs.items()):
        for row, signal in enumerate([*one.y.T, *one.u.T]):
            artist = line(grid[row, 0], one.time, signal, held=row >= ny, color=colour(number))
        entries.append((artist, "output" if isinstance(run, ClosedLoop) else name))
    for panel, signal in zip(grid[:, 0], first.r.T, strict=False):
        artist = line(
            panel, first.time, signal, held=True, color=MEASURED, linestyle="--", linewidth=0.9
        )
    entries.append((artist, "set point"))
    stops = [
        panel.axhline(limit, color=MEASURED, linestyle=":", linewidth=1.0)
        for panel, limits in zip(grid[ny:, 0], first.u_limits.T, strict=True)
        for limit in limits[np.isfinite(limits)]
    ]
    for row, panel in enumerate(grid[ny:, 0]):
        keep_in_view(panel, np.concatenate([one.u[:, row] for one in runs.values()]))
    legend(grid[0, 0], entries + [(stop, "limit") for stop in stops[:1]])
    label_signals(grid, first.outputs + first.inputs, first)
    return drawn(grid)
