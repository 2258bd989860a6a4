"""From fitted modes on scaled signals to a `SwitchedModel` in the user's units."""

from typing import Any, NamedTuple

import numpy as np

from sysident.data.excitation import screen
from sysident.data.preparation import Prepared
from sysident.estimate.assembly import polynomial_model
from sysident.estimate.switched_refinement import ModeTrial
from sysident.models.polynomial import Polynomial
from sysident.models.report import make_report
from sysident.models.switched_form import Layout, Mixture
from sysident.models.switched_model import SwitchedModel
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import inverse_information
from sysident.numerics.mode_filter import Record

_DOUBTFUL_SHARE = 0.25  # of the samples, expected to be in another mode than the most probable


class Outcome(NamedTuple):
    """A finished fit on so many ``rows``. ``chances`` (modes, N) are the training posteriors."""

    method: str
    trial: ModeTrial
    chances: Array
    transitions: Array
    rows: int
    parameter_count: float
    converged: bool = True
    rule: Array | None = None
    mixture: Mixture | None = None


def deviance_constant(prepared: Prepared, record: Record) -> float:
    """What the filter's -2 ln(likelihood) lacks of that of the outputs in the user's units."""
    values = int((~np.isnan(record.y) & ~np.isnan(record.known[-1])).sum())
    return values * float(np.log(2 * np.pi) + 2 * np.log(prepared.scale[: prepared.ny]).mean())


def finished_switched(
    prepared: Prepared, layout: Layout, outcome: Outcome, details: dict[str, Any], *, capped: bool
) -> SwitchedModel:
    """The model, with its modes in the order in which they first hold the record."""
    trial, count = outcome.trial, len(outcome.chances)
    dynamics, explained = trial.dynamics, ~np.isnan(trial.record.known[-1])
    labels = outcome.chances.argmax(axis=0)[explained]
    order = np.argsort([np.argmax(np.append(labels, mode) == mode) for mode in range(count)])
    sizes = np.bincount(labels, minlength=count)
    covariance, rank = inverse_information(trial.normal_equations()[0])
    modes = [_mode(prepared, layout, outcome, j, covariance, int(sizes[j])) for j in order]
    messages = _doubts(prepared, layout, outcome, sizes[order], len(covariance) - rank)
    if capped:
        messages.append(
            f"the search ended at {count} modes, the most allowed, so the plant may have more, or "
            "may not be switched at all; raise max_modes or the orders, or pass modes="
        )
    # The criteria count what it costs not to know the mode, which the noise alone leaves out.
    deviance = deviance_constant(prepared, trial.record) - 2 * trial.posterior.log_likelihood
    report = make_report(
        prepared,
        outcome.method,
        np.tensordot(sizes / sizes.sum(), dynamics.noises, 1),
        outcome.rows,
        outcome.parameter_count,
        converged=outcome.converged,
        warnings=messages,
        details=details,
    ).replace(
        aic=float(deviance + 2 * outcome.parameter_count),
        bic=float(deviance + np.log(outcome.rows) * outcome.parameter_count),
    )
    return SwitchedModel(
        modes,
        outcome.transitions[np.ix_(order, order)],
        centre=prepared.centre,
        scale=prepared.scale,
        gate=dynamics.gate[order] if dynamics.gate.any() else None,
        rule=None if outcome.rule is None else outcome.rule[order],
        mixture=outcome.mixture and [part[order] for part in outcome.mixture],
        report=report,
        **prepared.labels,
    )


def _mode(
    prepared: Prepared, layout: Layout, outcome: Outcome, mode: int, covariance: Array, size: int
) -> Polynomial:
    dynamics = outcome.trial.dynamics
    law, noise = dynamics.laws[mode], dynamics.noises[mode]
    places = outcome.trial.sums.places[mode, layout.owners, layout.columns] - 1
    own = covariance[np.ix_(places, places)] * np.outer(layout.signs, layout.signs)
    count = int(outcome.trial.free.sum())
    report = make_report(prepared, outcome.method, noise, max(size, 1), count, covariance=own)
    return polynomial_model(prepared, layout.orders, layout.theta(law), law[:, -1], noise, report)


def _doubts(
    prepared: Prepared, layout: Layout, outcome: Outcome, sizes: Indices, unfixed: int
) -> list[str]:
    orders, coefficients = layout.orders, int(outcome.trial.free.sum(axis=1).max())
    screening = screen(prepared, int(orders.nb.max(initial=0)))
    feedthrough = bool(((orders.nk == 0) & (orders.nb > 0)).any())
    messages = screening.warnings(int(layout.free.sum()), feedthrough=feedthrough)
    messages += [
        f"mode {mode} holds only {size} samples for {coefficients} coefficients, so it may stand "
        "for outliers, or not exist; check the data, or pass fewer modes"
        for mode, size in enumerate(sizes)
        if size < 3 * coefficients
    ]
    if unfixed and not messages:
        messages.append(
            f"the data leave {unfixed} of the modes' coefficients open; move the inputs within "
            "every mode, or lower the orders"
        )
    if (doubt := 1 - outcome.chances.max(axis=0).mean()) > _DOUBTFUL_SHARE:
        messages.append(
            f"the modes overlap: about {doubt:.0%} of the samples are likely to be misclassified; "
            "use a stronger input, or fewer modes"
        )
    return messages
