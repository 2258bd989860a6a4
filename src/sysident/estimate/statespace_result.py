"""The last steps of every state-space fit: missing outputs, covariance, report."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sysident.data.excitation import Screening
from sysident.data.preparation import Prepared
from sysident.errors import DataError
from sysident.estimate.assembly import state_space_model
from sysident.estimate.likelihood import is_affordable, maximise_likelihood, measured_samples
from sysident.estimate.predictor import Predictor
from sysident.estimate.statespace_search import StateSpaceTrial
from sysident.models.report import make_report
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import inverse_information
from sysident.numerics.recursion import system_blocks


def finished_model(
    prepared: Prepared,
    trial: StateSpaceTrial,
    method: str,
    screening: Screening,
    lags: Indices,
    *,
    searched: bool | None,
    **fields: Any,
) -> StateSpace:
    """The model of a trial, which was fitted on ``prepared`` with any gaps filled in.

    ``searched`` says whether a search converged. It is None if there was no search, and then the
    model has no covariance.
    """
    structure, predictor, errors = trial.structure, trial.predictor, trial.covariance
    order, converged, samples = predictor.order, searched is not False, measured_samples(prepared)
    count = structure.parameter_count(order)
    prepared.require_rows(samples, count // prepared.ny)
    if not np.isfinite(trial.loss):
        raise DataError(f"no model of order {order} with a stable predictor fits; lower the order")
    origin, covariance = np.zeros(structure.coordinates(order)), None

    def nearby(step: Array) -> Predictor:
        return trial.predictor.stepped(step, structure, np.eye(prepared.ny))

    if prepared.has_gaps and is_affordable(prepared, order, len(origin)):
        fit = maximise_likelihood(
            prepared,
            lambda step: nearby(step).held(structure.radius).innovations_form(),
            origin,
            errors,
            correlated=structure.noise,
        )
        if fit is not None:
            predictor, errors, converged = (
                nearby(fit.theta).held(structure.radius),
                fit.errors,
                fit.converged,
            )
            covariance = _entry_covariance(nearby, fit.theta, fit.covariance)
    if covariance is None and searched is not None:
        local = inverse_information(trial.normal_equations()[0], 1e-11)[0]
        inflation = prepared.samples / (samples - count // prepared.ny)
        covariance = _entry_covariance(trial.stepped, origin, local * inflation)
    warnings = screening.warnings(count, feedthrough=structure.feedthrough)
    report = make_report(
        prepared,
        method,
        errors,
        samples,
        count,
        converged=converged,
        covariance=covariance,
        warnings=warnings,
        **fields,
    )
    return state_space_model(prepared, *predictor.innovations_form(), errors, report, lags)


def _entry_covariance(nearby: Callable[[Array], Predictor], centre: Array, local: Array) -> Array:
    """From the search's coordinates to the entries of A, B, C, D and K."""

    def entries(step: Array) -> Array:
        system, K = nearby(step).innovations_form()
        return np.concatenate([block.ravel() for block in (*system_blocks(system, len(K)), K)])

    # Along one coordinate at a time the entries are linear, so a unit step gives the slope.
    slopes = np.array([entries(centre + axis) for axis in np.eye(len(centre))]) - entries(centre)
    return np.asarray(slopes.T @ local @ slopes)
