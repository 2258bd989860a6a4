"""One self-contained HTML page about a model: verdict, model, validation, candidates, data."""

import base64
import functools
import io
import os
import warnings
from collections.abc import Callable
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from sysident import plot
from sysident.data.record import Data
from sysident.errors import ArgumentError, IdentificationWarning, SysidentError
from sysident.files.store import replacing
from sysident.models.base import Initial, Model
from sysident.models.switched_model import SwitchedModel
from sysident.models.text import horizon_text
from sysident.plot.diagnostics import has_orders
from sysident.plot.records import comparisons, fit_text
from sysident.plot.systems import linear_or_none
from sysident.validation.assessment import Assessment, assess

_WIDE, _NARROW = 8.0, 4.0  # inches: a picture is drawn for a desktop, and again for a phone
# The browser sets the text, in any script; the salt makes the same report the same file.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "sysident"}


class _Picture(NamedTuple):
    """Two SVG images as data addresses; or else the reason why there are none."""

    caption: str
    wide: str = ""
    narrow: str = ""
    narrow_pixels: int = 0
    problem: str = ""


def write_report(
    model: Model,
    test: Data,
    path: str | os.PathLike[str],
    *,
    steps: int | None = None,
    initial: Initial = "estimate",
    title: str | None = None,
    fitted: bool = False,
) -> None:
    """Write a page that shows how well a model of any kind explains the record ``test``.

    ``steps`` and ``initial`` are as in `sysident.compare`. Without ``steps`` the model is
    simulated, unless only a prediction can judge it. Pass ``fitted=True`` if the model was fitted
    on ``test``, so that the page says so. The page has no script and loads nothing.
    """
    if not isinstance(model, Model) or not isinstance(path, str | os.PathLike):
        raise ArgumentError('the call is write_report(model, test, "report.html")')
    with warnings.catch_warnings(), matplotlib.style.context(["default", _STYLE]):
        warnings.simplefilter("ignore", IdentificationWarning)  # the page lists them
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        found = assess(model, test, steps=steps, initial=initial, fitted=fitted)
        page = _template().render(
            title=title or _title(model),
            model=model,
            lines=_own_lines(model),
            test=test,
            found=found,
            channels=_channels(test),
            pictures=_pictures(model, test, found),
        )
    with replacing(path) as stream:
        stream.write(page)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": _number, "sentence": _sentence}
    environment.filters |= {"fit": fit_text, "horizon": horizon_text}
    source = resources.files("sysident.files") / "report.html.jinja"
    return environment.from_string(source.read_text(encoding="utf-8"))


def _number(value: float, form: str = ".4g") -> str:
    return "–" if np.isnan(value) else format(value, form).replace("-", "−", int(value < 0))


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "." * (not text.endswith("."))


def _title(model: Model) -> str:
    return f"Model of {', '.join(model.outputs)}" + f" from {', '.join(model.inputs)}" * bool(
        model.nu
    )


def _own_lines(model: Model) -> list[str]:
    """What the model prints, less the warnings, which the page gives first."""
    return [line for line in str(model).splitlines() if not line.strip().startswith("warning:")]


def _channels(test: Data) -> list[dict[str, Any]]:
    signals = zip(test.outputs + test.inputs, [*test.y.T, *test.u.T], strict=True)
    return [
        {
            "name": name,
            "role": "output" if index < test.ny else "input",
            "least": np.fmin.reduce(signal),
            "greatest": np.fmax.reduce(signal),
            "missing": int(np.isnan(signal).sum()),
        }
        for index, (name, signal) in enumerate(signals)
    ]


def _pictures(model: Model, test: Data, found: Assessment) -> dict[str, list[_Picture]]:
    """The pictures of each section."""
    score = found.comparison
    pictures: dict[str, list[_Picture]] = {"model": [], "candidates": []}
    if linear := linear_or_none(model.modes[0] if isinstance(model, SwitchedModel) else model):
        has_bands = linear.report is not None and linear.report.covariance is not None
        bands = " The shading is a 95% confidence band." * has_bands
        if model.nu:
            pictures["model"] += [
                _picture(f"Step response.{bands}", plot.step, model),
                _picture(f"Frequency response.{bands}", plot.bode, model),
            ]
        caption = "Poles (crosses) and zeros (circles). The grey line is the edge of stability."
        pictures["model"].append(_picture(caption, plot.poles, model))
    results = {horizon_text(score.steps): score}
    caption = f"The record beside the model: {score.method}."
    pictures["validation"] = [_picture(caption, comparisons, results, test)]
    if isinstance(model, SwitchedModel):
        caption = "The most probable mode at each sample."
        pictures["validation"].append(_picture(caption, plot.modes, model, test))
    if found.residuals is not None:
        caption = "Correlations of the one-step errors. By chance, 99% lie in the grey band."
        pictures["validation"].append(_picture(caption, plot.residuals, found.residuals))
    if has_orders(model) and not model.report.candidates:
        pictures["candidates"].append(_picture("How the order was chosen.", plot.orders, model))
    pictures["data"] = [_picture("The record.", plot.data, test)]
    return pictures


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any) -> _Picture:
    addresses = []
    for width in (_WIDE, _NARROW):
        figure, image = Figure(figsize=(width, 1), layout="constrained"), io.BytesIO()
        try:
            draw(*arguments, ax=figure)
        except SysidentError as error:
            return _Picture(caption, problem=str(error))
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
        addresses.append("data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode())
    # A grid too wide for a phone keeps a readable size, and scrolls.
    return _Picture(caption, addresses[0], addresses[1], int(56 * figure.get_figwidth()))
