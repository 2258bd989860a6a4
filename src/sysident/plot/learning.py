"""Plants that change: parameter tracks, modes over time, and the error of each trial."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from sysident.data.record import Data, Experiments, as_experiments, channel_names
from sysident.errors import ArgumentError, check_positive
from sysident.models.base import Model
from sysident.models.switched_model import SwitchedModel
from sysident.numerics.arrays import Array, broadcast, signal_array
from sysident.plot.canvas import (
    MEASURED,
    Drawn,
    Target,
    band,
    colour,
    drawn,
    keep_in_view,
    label,
    label_signals,
    legend,
    line,
    panels,
    short,
    with_unit,
)
from sysident.recursive.samples import Run
from sysident.recursive.trials import TrialLearner
from sysident.validation.comparison import scores

_MOST_NAMED_TRACKS, _MOST_STRIPES = 16, 2000


def tracks(
    run: Run | ArrayLike,
    *,
    names: Sequence[str] | None = None,
    truth: ArrayLike | None = None,
    dt: float | None = None,
    time_unit: str = "s",
    ax: Target = None,
) -> Drawn:
    """Estimated parameters against time, from ``run(..., thetas=True)`` or an (N, count) array.

    ``truth`` holds the true values, (count,) or (N, count), and is drawn dashed.
    """
    given = run.thetas if isinstance(run, Run) else run
    if given is None:
        raise ArgumentError("the run kept no parameters; call run(..., thetas=True)")
    thetas = signal_array("run", given)
    if not thetas.size:
        raise ArgumentError(f"run has shape {thetas.shape}, so there is nothing to plot")
    shown = channel_names("names", names, thetas.shape[1], "θ")
    true = None if truth is None else _truth(truth, thetas.shape)
    time = np.arange(len(thetas), dtype=np.float64) * check_positive("dt", 1 if dt is None else dt)
    grid = panels(ax, 1, height=2.4)
    panel = grid[0, 0]
    entries = [
        (line(panel, time, track, color=colour(number)), short(name))
        for number, (track, name) in enumerate(zip(thetas.T, shown, strict=True))
    ]
    settled = thetas[len(thetas) // 20 :]  # the first guesses may be wild
    if true is not None:
        for track in true.T:
            artist = line(panel, time, track, color=MEASURED, linestyle="--", linewidth=0.8)
        entries.append((artist, "true"))
    keep_in_view(panel, settled if true is None else np.vstack([settled, true]))
    if len(shown) <= _MOST_NAMED_TRACKS:
        legend(panel, entries)
    label(panel, x="Sample" if dt is None else with_unit("Time", time_unit), y="Parameter")
    return drawn(grid)


def _truth(truth: ArrayLike, shape: tuple[int, ...]) -> Array:
    return broadcast(
        "truth", signal_array("truth", np.ravel(truth)) if shape[1] == 1 else truth, shape
    )


def modes(model: SwitchedModel, data: Data, *, ax: Target = None) -> Drawn:
    """The outputs on the colour of their most probable mode, above each mode's probability."""
    if not isinstance(model, SwitchedModel):
        raise ArgumentError(f"model is a {type(model).__name__}; pass one from sysident.switched")
    chances, time = model.probabilities(data), data.time
    grid = panels(ax, data.ny + 1, height=1.6)
    # Stripes narrower than a pixel would only cost time.
    firsts = np.arange(0, len(data), len(data) // _MOST_STRIPES + 1)
    labels = np.add.reduceat(chances, firsts).argmax(axis=1)
    changes = np.flatnonzero(np.diff(labels, prepend=-1))
    edges = np.append(time[firsts[changes]], time[-1] + data.dt)
    stripes = list(zip(edges[:-1], np.diff(edges), strict=True))
    shades = [colour(mode) for mode in labels[changes]]
    for panel, signal in zip(grid[:-1, 0], data.y.T, strict=True):
        across = panel.get_xaxis_transform()
        panel.broken_barh(stripes, (0, 1), transform=across, color=shades, alpha=0.25, linewidth=0)
        line(panel, time, signal, color=MEASURED, linewidth=0.9)
    entries: list[tuple[Any, str]] = []
    for mode, chance in enumerate(chances.T):
        line(grid[-1, 0], time, chance, held=True, color=colour(mode), linewidth=0.9)
        band(grid[-1, 0], time, 0 * chance, chance, colour(mode), held=True)
        entries.append((Patch(color=colour(mode), alpha=0.6, linewidth=0), f"mode {mode}"))
    grid[-1, 0].set_ylim(-0.05, 1.05)
    legend(grid[0, 0], entries)
    label_signals(grid, data.outputs, data)
    label(grid[-1, 0], y="Probability")
    return drawn(grid)


def trials(
    model: TrialLearner | Model, trials: Experiments | None = None, *, ax: Target = None
) -> Drawn:
    """The RMS one-step error of each trial: a `TrialLearner`'s as it learned, or a model's."""
    source: Model
    if isinstance(model, TrialLearner) and trials is None:
        source, errors = model.model, model.errors
    elif isinstance(model, Model) and trials is not None:
        errors = np.array([scores(one.y, model.predict(one))[1] for one in as_experiments(trials)])
        source = model
    else:
        raise ArgumentError("the call is trials(learner), or trials(model, list_of_trials)")
    grid = panels(ax, source.ny, height=2.0)
    numbers = np.arange(1.0, len(errors) + 1)
    for panel, name, error in zip(grid[:, 0], source.outputs, errors.T, strict=True):
        line(panel, numbers, error, color=colour(0), marker="o", markersize=3)
        if (error > 0).any() and np.nanmax(error) > 20 * error[error > 0].min():
            panel.set_yscale("log")
        else:
            panel.set_ylim(0.0, 1.1 * np.nan_to_num(error, posinf=0.0).max() or 1.0)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        label(panel, y=with_unit(f"RMS error of {name}", source.units.get(name)))
    label(grid[-1, 0], x="Trial")
    return drawn(grid)
