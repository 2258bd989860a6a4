"""`process`: gain, lags and dead time from any input, with no guess."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excitation import screen
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, DataError, LimitError, check_count
from sysident.estimate.process_errors import Opening, OutputErrors, Solution, noise_model
from sysident.estimate.process_paths import DELAY, ZERO, Structure
from sysident.estimate.process_search import Found, Search
from sysident.models.base import announced
from sysident.models.process_model import Process
from sysident.models.report import make_report
from sysident.numerics.arrays import Array, Mask, broadcast
from sysident.numerics.filters import filtered
from sysident.numerics.linalg import inverse_information
from sysident.numerics.threads import single_threaded

MOST_INPUTS = 12
_SCREENED_LAGS = 20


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


@single_threaded
def process(
    data: Experiments,
    poles: int = 1,
    *,
    zero: bool = False,
    integrator: bool = False,
    underdamped: bool | None = None,
    delay: bool | ArrayLike = True,
    max_delay: ArrayLike | None = None,
    delay_guess: ArrayLike | None = None,
    offset: bool = True,
    initial: Start = "auto",
) -> Process:
    """Fit K (1 + Tz s) e^(-θs) / ((1 + T1 s)...), with up to three lags, by simulation error.

    ``integrator`` adds 1/s to the ``poles`` lags. Two of the lags become a complex pair if the data
    show one; ``underdamped`` allows or forbids that outright. The dead time θ is any real number
    up to ``max_delay``, by default half the record; ``delay=False`` or a number fixes it. All dead
    times are searched, so ``delay_guess`` merely adds a start. The plant is taken to have been at
    rest when the record began, unless the data say otherwise or ``initial="estimate"``.

    >>> import sysident as si
    >>> u = np.repeat([50.0, 55.0], [5, 75])
    >>> y = si.TransferFunction([2], [10, 1], delay=3.4, u0=50, y0=80).simulate(u, dt=1.0)
    >>> model = process(si.Data(y=y, u=u))
    >>> [round(value.item(), 6) for value in (model.gain, model.time_constants, model.delay)]
    [2.0, 10.0, 3.4]
    """
    structure = _checked_structure(poles, zero, integrator, underdamped)
    prepared = prepare(data, offset=offset, initial=initial, history=_SCREENED_LAGS)
    ny, nu = prepared.ny, prepared.nu
    if nu == 0:
        raise DataError("a process model needs an input; for an output alone, use arx or armax")
    if nu > MOST_INPUTS:
        raise LimitError(f"the data has {nu} inputs, past the limit of {MOST_INPUTS}; use identify")
    limits = _delay_limits(prepared, delay, max_delay)
    guesses = None if delay_guess is None else _in_samples("delay_guess", delay_guess, prepared)
    count, fits = nu * (poles + zero + 2), []
    for i in range(ny):
        errors = OutputErrors(prepared, structure, i, offset)
        stretches = errors.stretches(0)
        terms = len(stretches) * (errors.own_level + nu * (not prepared.steady))
        prepared.require_rows(sum(map(len, stretches)), count + terms + 1)
        search = Search(errors, limits[i], None if guesses is None else guesses[i])
        fits.append(_output_fit(errors, search.run(initial), i))
    prepared.warnings.extend(_input_warnings(prepared, count, zero))
    return announced(_model(prepared, structure, fits, limits))


def _checked_structure(poles: int, zero: Any, integrator: Any, underdamped: Any) -> Structure:
    flags = {"zero": zero, "integrator": integrator, "underdamped": underdamped or False}
    for name, flag in flags.items():
        if not isinstance(flag, bool | np.bool_):
            raise ArgumentError(f"{name} is {flag!r}; pass True or False")
    poles = check_count("poles", poles, 0 if integrator and not zero else 1, 3)
    if underdamped and poles < 2:
        raise ArgumentError(
            f"an underdamped pair needs two poles, but poles is {poles}; pass 2 or 3"
        )
    return Structure(poles, bool(zero), bool(integrator), underdamped and bool(underdamped))


def _in_samples(name: str, value: ArrayLike, prepared: Prepared) -> Array:
    times = broadcast(name, value, (prepared.ny, prepared.nu))
    if (times < 0).any():
        raise ArgumentError(f"{name} is {value!r}; a dead time cannot be negative")
    return times / prepared.dt


def _delay_limits(prepared: Prepared, delay: bool | ArrayLike, longest: ArrayLike | None) -> Array:
    """(ny, nu, 2): the least and greatest dead time, in samples."""
    length = int(np.ptp(prepared.bounds, axis=1).max())
    limits = np.zeros((prepared.ny, prepared.nu, 2))
    if delay is not True and delay is not np.True_:
        limits[:] = _in_samples("delay", delay, prepared)[..., None]
        if limits.max() > length - 3:
            raise DataError(f"delay is {delay!r}, but the record ends before so late a response")
    elif longest is None:
        limits[..., 1] = length // 2
    else:
        limits[..., 1] = np.minimum(_in_samples("max_delay", longest, prepared), length - 2)
    return limits


def _output_fit(errors: OutputErrors, found: Found, output: int) -> OutputFit:
    prepared, structure, opening = errors.prepared, errors.structure, found.opening
    solution, nu, dt = errors.solve(found.table, opening), prepared.nu, prepared.dt
    ratios = prepared.scale[output] / prepared.scale[prepared.ny :] / dt**structure.integrator

    def evaluate(point: Array) -> tuple[Array, Array]:
        """The user's values and the errors, at [gains, free parameters]."""
        table, rows = found.table.copy(), []
        table[found.free] = point[nu:]
        for gain, row in zip(point[:nu] * ratios, table, strict=True):
            lags, damping = structure.lags(row)
            rows.append([gain, *lags * dt, damping, *row[ZERO:] * dt])
        return np.array(rows), errors.solve(table, opening, point[:nu]).errors

    point = np.concatenate([solution.gains, found.table[found.free]])
    values, base = evaluate(point)
    steps = 1e-6 * np.maximum(np.abs(point), 0.1)
    moved = [evaluate(point + step) for step in np.diag(steps)]
    slopes = np.array([(other - values).ravel() for other, _ in moved]) / steps[:, None]
    jacobian = np.array([other - base for _, other in moved]) / steps[:, None]
    count = len(point) + solution.nuisance
    inner = _sandwich(jacobian, solution.errors, count)
    laid = np.full(len(errors.y), np.nan)
    laid[np.concatenate(errors.stretches(opening.skipped))] = solution.errors
    rest = _rest(errors, opening, solution, solution.gains**2 > 9 * np.diag(inner)[:nu], output)
    return OutputFit(found, values, slopes.T @ inner @ slopes, solution.gains, *rest, laid, count)


def _rest(
    errors: OutputErrors, opening: Opening, solution: Solution, clear: Mask, output: int
) -> tuple[Array, float, float]:
    """An `OutputFit`'s inputs, constant and level. Only a ``clear`` gain can date an input back."""
    start, constant = errors.stretches(opening.skipped)[0][0], float(solution.shared.sum())
    inputs = np.array([drive.rest[start] for drive in errors.paths.drives])
    level = float(solution.own[-1]) if errors.own_level else 0.0
    if opening.kind == "stepped" and errors.offset:
        inputs -= solution.own[: len(inputs)] / np.where(clear, solution.gains, np.inf)
    if not errors.structure.integrator:
        return inputs, constant + level, 0.0
    if opening.kind == "steady":
        constant = -float(solution.gains @ inputs)
    elif opening.kind == "moving" and errors.offset:
        level = float(errors.prepared.first_sample[output])
    return inputs, constant, level


def _sandwich(jacobian: Array, errors: Array, count: int) -> Array:
    """The parameters' covariance when the errors are coloured, as a plant's disturbances are."""
    polynomial, variance = noise_model(errors)
    whole = np.array([[0, len(errors)]])
    shaped = np.array(
        [filtered(np.ones(1), polynomial, row[::-1].copy(), whole) for row in jacobian]
    )
    root = inverse_information(jacobian @ jacobian.T)[0] @ shaped
    return np.asarray(root @ root.T * variance * len(errors) / max(len(errors) - count, 1))


def _model(
    prepared: Prepared, structure: Structure, fits: list[OutputFit], limits: Array
) -> Process:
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


def _input_warnings(prepared: Prepared, count: int, zero: bool) -> list[str]:
    """Feedback, and inputs that move together. One step is excitation enough here."""
    messages = screen(prepared, 0).warnings(count, feedthrough=zero)
    if prepared.nu > 1 and inverse_information(np.cov(prepared.u), 1e-8)[1] < prepared.nu:
        messages.append(
            "weak excitation: the inputs move together, so the data cannot tell their paths apart; "
            "move them independently"
        )
    return messages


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
