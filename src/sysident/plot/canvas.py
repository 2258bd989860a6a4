"""What all plots share: panels, colours, labels that stay text, and thinned lines."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from sysident.errors import ArgumentError, LimitError
from sysident.numerics.arrays import Array, Indices

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F6A00", "#5D3A9B")
MEASURED, GUIDE = "#444444", "#999999"
MOST_PANELS = 64
_BUCKETS = 1000  # more than a panel has pixels across
_LONGEST_NAME, _LABEL_WIDTH = 40, 22

# Where to draw: as many axes as the plot has panels, or an empty figure, which is resized.
Target = Axes | Figure | Sequence[Any] | NDArray[Any] | None
# One `Axes` if there is one panel, and otherwise an array of them, as `pyplot.subplots` gives.
Drawn = Any


class Labelled(Protocol):
    """A record, a model or a run."""

    @property
    def units(self) -> Mapping[str, str]: ...

    @property
    def time_unit(self) -> str: ...


def panels(
    ax: Target, rows: int, columns: int = 1, *, height: float = 2.0, sharex: Any = True
) -> NDArray[Any]:
    """A (rows, columns) array of axes: the user's, or new ones, each about ``height`` inches."""
    if rows * columns > MOST_PANELS:
        raise LimitError(
            f"the plot would have {rows * columns} panels, past the limit of {MOST_PANELS}; "
            "plot fewer channels at a time"
        )
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(8.0, 1.0), layout="constrained")
    if isinstance(ax, Figure):
        ax.set_size_inches(max(ax.get_figwidth(), 2.0 * columns), 1.2 + height * rows)
        grid = ax.subplots(rows, columns, sharex=sharex, squeeze=False)
        for one in grid.flat:
            one.spines[["top", "right"]].set_visible(False)
            one.grid(color="#E6E6E6", linewidth=0.6)
            one.set_axisbelow(True)
        ax.align_ylabels()
        return grid
    given = np.array(ax, dtype=object)
    if given.size != rows * columns or not all(isinstance(one, Axes) for one in given.flat):
        raise ArgumentError(
            f"this plot has {rows} by {columns} panels; pass that many Matplotlib axes as ax, as "
            f"from plt.subplots({rows}, {columns}), or leave ax out"
        )
    return given.reshape(rows, columns)


def drawn(grid: NDArray[Any]) -> Drawn:
    """The panels as a plot returns them."""
    return grid.item() if grid.size == 1 else grid.squeeze()


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def short(name: str) -> str:
    """A user's name on one line, cut to a length that leaves room for the plot."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def with_unit(name: str, unit: str | None) -> str:
    return short(name) + (f" [{short(unit)}]" if unit else "")


def label(ax: Axes, *, x: str | None = None, y: str | None = None, top: str | None = None) -> None:
    """Set labels as plain text: a name such as "$x^$" is no formula."""
    if x is not None:
        ax.set_xlabel(x, parse_math=False)
    if y is not None:
        ax.set_ylabel(textwrap.fill(y, _LABEL_WIDTH), parse_math=False)
    if top is not None:
        wrapped = textwrap.fill(top, max(int(11 * _inches_across(ax)), 15))
        ax.set_title(wrapped, parse_math=False, fontsize="medium")


def _inches_across(ax: Axes) -> float:
    return float(ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi)


def label_signals(grid: NDArray[Any], names: Iterable[str], source: Labelled) -> None:
    """Name a column of panels after its signals, above one time axis."""
    for ax, name in zip(grid[:, 0], names, strict=False):
        label(ax, y=with_unit(name, source.units.get(name)))
    label(grid[-1, 0], x=with_unit("Time", source.time_unit))


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], *, above: bool = True) -> None:
    """A legend of (artist, text), by default above the panel, where it hides no data."""
    longest = max(len(text) for _, text in entries)
    across = min(len(entries), max(1, int(_inches_across(ax) / (0.45 + 0.055 * longest))))
    place: dict[str, Any] = {"fontsize": "small", "handlelength": 1.5, "columnspacing": 1.2}
    if above:
        place |= {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": across}
        place |= {"frameon": False, "borderaxespad": 0.1}
    # The texts go in afterwards, because Matplotlib hides those that start with an underscore.
    box = ax.legend([artist for artist, _ in entries], ["-"] * len(entries), **place)
    for shown, (_, text) in zip(box.get_texts(), entries, strict=True):
        shown.set(text=text, parse_math=False)


def named(items: Any, what: str) -> dict[str, Any]:
    """One item, a list or a dict, as a dict by the names to show."""
    if isinstance(items, Mapping):
        found = {short(str(name)): item for name, item in items.items()}
    elif isinstance(items, list | tuple):
        found = {f"{what} {number}": item for number, item in enumerate(items, start=1)}
    else:
        found = {what: items}
    if not found:
        raise ArgumentError(f"there is no {what} to plot")
    return found


def extremes(values: Array) -> Indices:
    """The samples that draw like all of them: the least and greatest of each short stretch."""
    if len(values) <= 4 * _BUCKETS:
        return np.arange(len(values))
    width = -(-len(values) // _BUCKETS)
    blocks = np.pad(values, (0, -len(values) % width), constant_values=np.nan).reshape(-1, width)
    missing, firsts = np.isnan(blocks), np.arange(0, len(values), width)
    lows = np.where(missing, np.inf, blocks).argmin(axis=1)
    highs = np.where(missing, -np.inf, blocks).argmax(axis=1)
    return np.unique(np.concatenate([[0, len(values) - 1], firsts + lows, firsts + highs]))


def line(ax: Axes, x: Array, y: Array, *, held: bool = False, **style: Any) -> Line2D:
    """Plot a signal, thinned without losing a peak. Zooming in brings the detail back."""
    y = np.where(np.abs(y) < 1e150, y, np.nan)
    kept = extremes(y)
    style = {"linewidth": 1.2, "drawstyle": "steps-post" if held else "default"} | style
    known = np.pad(~np.isnan(y[kept]), 1)
    if (known[1:-1] & ~known[:-2] & ~known[2:]).sum() > 0.05 * known.sum():
        style |= {"marker": ".", "markersize": 3}  # a sample between two gaps draws no line
    (artist,) = ax.plot(x[kept], y[kept], **style)

    def refine(_: Axes) -> None:
        low, high = np.searchsorted(x, sorted(ax.get_xlim()))
        seen = slice(max(low - 1, 0), high + 1)
        shown = extremes(y[seen])
        artist.set_data(x[seen][shown], y[seen][shown])

    if len(kept) < len(y):
        ax.callbacks.connect("xlim_changed", refine)
    ax.margins(x=0.01)
    return artist


def band(ax: Axes, x: Array, low: Array, high: Array, shade: str, *, held: bool = False) -> None:
    """Shade between two curves, where both are known."""
    if np.isfinite(low + high).any():
        kept = np.union1d(extremes(low), extremes(high))
        style: dict[str, Any] = {"alpha": 0.2, "linewidth": 0, "step": "post" if held else None}
        ax.fill_between(x[kept], low[kept], high[kept], color=shade, **style)


def keep_in_view(ax: Axes, values: Array) -> None:
    """Stop a curve that runs away from squashing ``values`` flat."""
    known = values[np.abs(values) < 1e150]
    if known.size and (span := float(np.ptp(known))):
        low, high = ax.get_ylim()
        if high - low > 4 * span:
            ax.set_ylim(max(low, known.min() - span), min(high, known.max() + span))
