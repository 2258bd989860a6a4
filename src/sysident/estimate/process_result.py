"""From each output's best parameters to a `Process`, with its covariance and its warnings."""

from typing import Any, NamedTuple

import numpy as np

from sysident.data.preparation import Prepared
from sysident.estimate.process_errors import Opening, OutputErrors, Solution, noise_model
from sysident.estimate.process_paths import DELAY, ZERO, Structure
from sysident.estimate.process_search import Found
from sysident.models.process_model import Process
from sysident.models.report import make_report
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.filters import filter_into
from sysident.numerics.linalg import inverse_information, symmetric_power


class OutputFit(NamedTuple):
    """One output's part of the model.

    ``values`` has a row for each input, [gain, lags..., damping, zero, delay], in the user's units,
    and ``covariance`` is for its entries. The rest is on the scaled signals: ``inputs`` is where
    the plant rested before the record, ``constant + gains @ u`` is the steady output (with an
    integrator its rate, from ``level``), and ``errors`` is NaN at the samples not fitted.
    """

    found: Found
    values: Array
    covariance: Array
    gains: Array
    inputs: Array
    constant: float
    level: float
    errors: Array
    parameters: int
    identifiable: bool


def output_fit(errors: OutputErrors, found: Found, output: int) -> OutputFit:
    """The linear terms and the covariance that go with a search's result."""
    prepared, structure, opening = errors.prepared, errors.structure, found.opening
    solution, nu, dt = Solution(errors, found.table, opening), prepared.nu, prepared.dt
    ratios = prepared.scale[output] / prepared.scale[prepared.ny :] / dt**structure.integrator

    def stated(point: Array) -> Array:
        """The user's values, at [gains, free parameters]."""
        table, rows = found.table.copy(), []
        table[found.free] = point[nu:]
        for gain, row in zip(point[:nu] * ratios, table, strict=True):
            lags, damping = structure.lags(row)
            rows.append([gain, *lags * dt, damping, *row[ZERO:] * dt])
        return np.array(rows)

    point = np.concatenate([solution.gains, found.table[found.free]])
    values, steps = stated(point), 1e-6 * np.maximum(np.abs(point), 0.1)
    slopes = np.array([(stated(point + step) - values).ravel() for step in np.diag(steps)])
    slopes /= steps[:, None]
    count = len(point) + solution.nuisance
    inner, identifiable = _sandwich(solution, found.free, count)
    laid = np.where(solution.spans.used, solution.errors, np.nan)
    rest = _rest(errors, opening, solution, solution.gains**2 > 9 * np.diag(inner)[:nu], output)
    covariance = slopes.T @ inner @ slopes
    return OutputFit(found, values, covariance, solution.gains, *rest, laid, count, identifiable)


def _rest(
    errors: OutputErrors, opening: Opening, solution: Solution, clear: Mask, output: int
) -> tuple[Array, float, float]:
    """An `OutputFit`'s inputs, constant and level. Only a ``clear`` gain can date an input back."""
    first = np.searchsorted(errors.prepared.bounds[:, 1], solution.spans.runs[0, 0], "right")
    inputs, constant = errors.drive.rest[:, first].copy(), float(solution.shared.sum())
    level = float(solution.own[0, -1]) if errors.own_level else 0.0
    if opening.kind == "stepped" and errors.offset:
        inputs -= solution.own[0, : len(inputs)] / np.where(clear, solution.gains, np.inf)
    if not errors.structure.integrator:
        return inputs, constant + level, 0.0
    if opening.kind != "moving":
        constant = -float(solution.gains @ inputs)
    elif errors.offset:
        level = float(errors.prepared.first_sample[output])
    return inputs, constant, level


def _sandwich(solution: Solution, free: Mask, count: int) -> tuple[Array, bool]:
    """The covariance of [gains, free parameters] when the errors are coloured, as a plant's
    disturbances are; and whether the data fix them all. The solution's columns are overwritten.
    """
    nu, used, size = len(solution.gains), solution.spans.used, solution.spans.rows
    polynomial, variance = noise_model(solution.measured_errors)
    rows = [*solution.columns[:nu], *solution.slopes(free)]
    for shared in solution.columns[nu:]:
        for row in rows:
            row -= shared * (row @ shared / (shared @ shared + 1e-100))
    information = np.array([[a @ b for b in rows] for a in rows])
    for row in rows:
        filter_into(np.ones(1), polynomial, row[::-1][used[::-1]], np.array([[0, size]]), row)
    spread = np.array([[a[:size] @ b[:size] for b in rows] for a in rows])
    scale = np.sqrt(spread.diagonal()) + 1e-150
    root = symmetric_power(spread / np.outer(scale, scale), 0.5, 0.0) * scale[:, None]
    root = inverse_information(information)[0] @ root
    identifiable = inverse_information(information, 1e-10)[1] == len(rows)
    return root @ root.T * variance * size / max(size - count, 1), identifiable


def process_model(
    prepared: Prepared, structure: Structure, fits: list[OutputFit], limits: Array
) -> Process:
    """The model in the user's units. ``limits`` (ny, nu, 2) bounded the delays."""
    ny, values = prepared.ny, np.array([fit.values for fit in fits])
    u0 = fits[0].inputs
    forcing = np.array([fit.constant + fit.gains @ u0 for fit in fits])
    y0 = np.array([fit.level for fit in fits]) if structure.integrator else forcing
    point = prepared.centre + prepared.scale * np.concatenate([y0, u0])
    measured = np.array([~np.isnan(fit.errors) for fit in fits])
    errors, counts = np.nan_to_num([fit.errors for fit in fits]), measured.sum(axis=1)
    errors = errors @ errors.T / np.sqrt(np.outer(counts, counts))
    covariance = np.zeros((values.size, values.size))
    places = np.arange(values.size).reshape(values.shape)
    for fit, own in zip(fits, places.reshape(ny, -1), strict=True):
        covariance[np.ix_(own, own)] = fit.covariance
    spreads = np.sqrt(np.abs(np.diag(covariance))).reshape(values.shape)
    order = np.concatenate([part.ravel() for part in _split(places).values()])
    report = make_report(
        prepared,
        "process simulation error",
        errors,
        int(counts.min()),
        sum(fit.parameters for fit in fits),
        converged=all(fit.found.converged for fit in fits),
        covariance=covariance[np.ix_(order, order)],
        warnings=_doubts(prepared, fits, spreads, limits),
        details={"start": [fit.found.opening.kind for fit in fits]},
    )
    scale = prepared.scale[:ny]
    return Process(
        **_split(values),
        integrator=structure.integrator,
        drift=forcing * scale / prepared.dt * structure.integrator,
        u0=point[ny:],
        y0=point[:ny],
        noise_covariance=(errors + 1e-24 * np.eye(ny)) * np.outer(scale, scale),
        report=report,
        **prepared.labels,
    )


def _split(values: np.ndarray) -> dict[str, Any]:
    """The parts of `OutputFit.values`, in the order of a `Process`'s parameter vector."""
    last = {name: values[..., k - 3] for k, name in enumerate(("damping", "zero", "delay"))}
    return {"gain": values[..., 0], "time_constants": values[..., 1:-3]} | last


def _doubts(prepared: Prepared, fits: list[OutputFit], spreads: Array, limits: Array) -> list[str]:
    record, messages = prepared.experiments[0], []
    duration = int(np.ptp(prepared.bounds, axis=1).max()) * prepared.dt
    for i, fit in enumerate(fits):
        left = np.nanstd(fit.errors) / np.nanstd(prepared.y[i])
        if left > 0.7:
            messages.append(
                f"the simulation of {record.outputs[i]!r} fits only {100 * (1 - left):.0f}%; "
                "try more poles, zero=True or integrator=True, or a test with larger moves"
            )
        if not fit.identifiable:
            messages.append(
                f"the parameters for {record.outputs[i]!r} are not identifiable: other values fit "
                "as well. The excitation is too weak, or the model has too many terms"
            )
        for j, (gain, *lags, _, _, _) in enumerate(fit.values):
            name = f"{record.inputs[j]!r} to {record.outputs[i]!r}"
            if max(lags, default=0.0) > 2 * duration:
                messages.append(
                    f"the lag from {name} is far longer than the record, so the data fix only gain "
                    "over lag; record for longer, or pass integrator=True"
                )
            elif spreads[i, j, 0] > abs(gain) / 3:
                messages.append(
                    f"the gain from {name} is {gain:.3g} ± {spreads[i, j, 0]:.2g}, so the data "
                    "barely show this path; move the input further or for longer"
                )
            if limits[i, j, 0] < limits[i, j, 1] <= fit.found.table[j, DELAY]:
                messages.append(f"the dead time from {name} is at its limit; raise max_delay")
    return messages
