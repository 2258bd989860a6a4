"""Plots that judge a fit: its residuals, and the choice of its order."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sysident.data.record import Data
from sysident.errors import ArgumentError, ModelError
from sysident.models.base import Model
from sysident.models.report import Candidate
from sysident.models.switched_model import SwitchedModel
from sysident.numerics.arrays import Array, Indices
from sysident.plot.canvas import GUIDE, Drawn, Target, colour, drawn, label, legend, panels, short
from sysident.validation.residuals import ResidualTests, residual_tests

_MOST_CANDIDATES = 12


def residuals(
    model: Model | ResidualTests, data: Data | None = None, *, lags: int = 25, ax: Target = None
) -> Drawn:
    """A row for each output: the autocorrelation of its errors, and their correlation with inputs.

    By chance, 99% of the values lie in the grey band. It also takes what `residual_tests` gave.
    """
    if isinstance(model, ResidualTests):
        tests = model
    elif data is None:
        raise ArgumentError("the residuals need a record; the call is residuals(model, data)")
    else:
        tests = residual_tests(model, data, lags=lags)
    grid = panels(ax, len(tests.outputs), 1 + len(tests.inputs), height=1.7, sharex="col")
    both = np.arange(-tests.lags, tests.lags + 1)
    for i, (row, output) in enumerate(zip(grid, tests.outputs, strict=True)):
        _stems(row[0], both[both > 0], tests.autocorrelation[1:, i], tests.autocorrelation_bound[i])
        label(row[0], y=f"Errors of {short(output)}")
        for j, panel in enumerate(row[1:]):
            _stems(
                panel, both, tests.cross_correlation[:, i, j], tests.cross_correlation_bound[i, j]
            )
    titles = ["Autocorrelation", *(f"Correlation with {short(name)}" for name in tests.inputs)]
    for top, bottom, title in zip(grid[0], grid[-1], titles, strict=True):
        label(top, top=title)
        label(bottom, x="Lag [samples]")
    return drawn(grid)


def _stems(ax: Axes, lags: Indices, values: Array, bound: float) -> None:
    ax.axhspan(-bound, bound, color=GUIDE, alpha=0.25, linewidth=0)
    ax.axhline(0.0, color=GUIDE, linewidth=0.6)
    shades = [colour(int(outside)) for outside in np.abs(values) > bound]
    ax.vlines(lags, 0.0, values, colors=shades, linewidth=1.2)
    reach = max(1.1 * np.abs(values).max(), 1.5 * bound) or 1.0
    ax.set_ylim(-reach, reach)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def has_orders(model: Model) -> bool:
    """Whether the model remembers a choice that `orders` can show."""
    report = model.report
    if isinstance(model, SwitchedModel):
        return len(model.bic_curve) > 1
    return report is not None and (bool(report.candidates) or "singular_values" in report.details)


def orders(model: Model, *, ax: Target = None) -> Drawn:
    """How the model was chosen, with the choice marked.

    That is the ranking of `identify`, the singular values of `subspace`, or the information
    criterion of `switched`.
    """
    if not isinstance(model, Model) or not has_orders(model):
        raise ModelError(
            "there is no choice of order to plot; pass a model from identify, subspace, or "
            "switched without modes="
        )
    report = model.report
    bars = min(len(report.candidates), _MOST_CANDIDATES)
    grid = panels(ax, 1, height=0.25 * bars if bars else 2.0)
    panel = grid[0, 0]
    if bars:
        _ranking(panel, report.candidates)
    elif isinstance(model, SwitchedModel):
        _curve(panel, list(model.bic_curve), list(model.bic_curve.values()), len(model.modes))
        label(panel, x="Number of modes", y=report.details["criterion"].upper())
    else:
        values = report.details["singular_values"].tolist()
        _curve(panel, list(range(1, len(values) + 1)), values, getattr(model, "order", 0))
        if max(values) > 30 * min(values):
            panel.set_yscale("log")
        label(panel, x="Order", y="Singular value")
    return drawn(grid)


def _curve(ax: Axes, counts: list[int], values: list[float], chosen: int) -> None:
    ax.plot(counts, values, marker="o", markersize=4, linewidth=1.0, color=colour(0))
    if chosen in counts:
        (mark,) = ax.plot(chosen, values[counts.index(chosen)], "o", markersize=9, color=colour(1))
        legend(ax, [(mark, "chosen")])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))


def _ranking(ax: Axes, candidates: tuple[Candidate, ...]) -> None:
    shown = [one for place, one in enumerate(candidates) if place < _MOST_CANDIDATES or one.chosen]
    by_fit = any(np.isfinite(one.fit) for one in shown)
    values = np.array([one.fit if by_fit else one.bic for one in shown])
    values = np.where(np.isfinite(values), np.maximum(values, -100.0) if by_fit else values, np.nan)
    chosen = np.array([one.chosen for one in shown])
    places = np.arange(len(shown))
    ax.plot(values[~chosen], places[~chosen], "o", color=colour(0))
    (mark,) = ax.plot(values[chosen], places[chosen], "o", markersize=9, color=colour(1))
    ax.set_yticks(places, [short(one.name) for one in shown], parse_math=False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    label(ax, x="Fit [%]" if by_fit else "BIC")
    legend(ax, [(mark, "chosen")])
