"""A fitted model as lines for the terminal, and as fields for JSON."""

from typing import Any

import sysident as si

_RANKED = 6


def ranking_lines(report: si.Report) -> list[str]:
    """The best of `identify`'s candidates, and the one that it chose."""
    if not report.candidates:
        return []
    shown = [one for rank, one in enumerate(report.candidates) if rank < _RANKED or one.chosen]
    width = max(len(one.name) for one in shown)
    return [
        f"Best of {len(report.candidates)} candidates; * is the simplest that rivals the best",
        f"    {'':{width}}  parameters   fit %",
        *(
            f"  {' *'[one.chosen]} {one.name:{width}}  {one.parameter_count:10d} {one.fit:7.2f}"
            for one in shown
        ),
        "",
    ]


def model_fields(model: si.Model) -> dict[str, Any]:
    """What a script would want to know. The saved file holds the whole model."""
    fields = {"kind": model.kind, "dt": model.dt} | model.labels | model.report.to_dict()
    for name in ("report", "covariance", "details"):
        del fields[name]
    if isinstance(model, si.LinearModel):
        fields |= {"gain": model.dc_gain(), "delay": model.delay, "poles": model.poles()}
        fields |= {"stable": model.is_stable(), "u0": model.u0, "y0": model.y0}
    return fields | {
        name: getattr(model, name) for name in ("order", "parameters") if hasattr(model, name)
    }
