"""The text that a switched model prints."""

from typing import TYPE_CHECKING

import numpy as np

from sysident.numerics.markov import long_run_shares

if TYPE_CHECKING:
    from sysident.models.switched_model import SwitchedModel


def describe(model: SwitchedModel) -> str:
    """Each mode in an engineer's terms, and what decides between them."""
    count, unit = len(model.modes), model.time_unit
    signals = ", ".join(model.inputs) + " -> " * bool(model.nu) + ", ".join(model.outputs)
    title = f"Switched model with {count} mode{'s' * (count > 1)}, {signals}"
    lines = [f"{title}, sampled every {model.dt:g} {unit}"]
    shares = long_run_shares(model.transitions)
    if model.report is not None and all(mode.report for mode in model.modes):
        shares = np.array([mode.report.samples for mode in model.modes], dtype=np.float64)
        shares /= shares.sum()
    for number, (mode, share, dwell) in enumerate(
        zip(model.modes, shares, model.mean_dwell, strict=True)
    ):
        stay = f", for {dwell:.3g} {unit} at a time" * (count > 1)
        lines.append(f"mode {number}: active {share:.0%} of the time{stay}")
        own = str(mode).split("\n  ")[1:]
        lines += [f"  {line}" for line in own if not line.startswith(("fitted by", "warning"))]
    if count > 1:
        lines.append(
            "switching: the signals do not decide the mode, so a simulation needs modes="
            if model.rule is None
            else "switching: a rule on the past outputs and inputs picks the mode in simulations"
        )
    if (report := model.report) is not None:
        if len(model.bic_curve) > 1:
            curve = ", ".join(f"{k}: {value:.1f}" for k, value in model.bic_curve.items())
            lines.append(f"{report.details['criterion'].upper()} by number of modes: {curve}")
        lines.append(
            f"fitted by {report.method} on {report.samples} samples: loss {report.loss:.4g}, "
            f"BIC {report.bic:.1f}"
        )
        lines += [f"warning: {message}" for message in report.warnings]
    return "\n  ".join(lines)
