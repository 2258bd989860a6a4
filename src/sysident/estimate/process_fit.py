"""`process`: gain, lags and dead time from any input, with no guess."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excerpt import excerpt
from sysident.data.excitation import screen
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, DataError, LimitError, check_count, check_flag
from sysident.estimate.process_errors import OutputErrors
from sysident.estimate.process_paths import Structure
from sysident.estimate.process_result import output_fit, process_model
from sysident.estimate.process_scan import alike_inputs
from sysident.estimate.process_search import Search
from sysident.models.base import announced
from sysident.models.process_model import Process
from sysident.numerics.arrays import Array, Mask, broadcast
from sysident.numerics.threads import single_threaded

MOST_INPUTS = 12
_SCREENED_LAGS = 20
_LONG = 2000  # samples in the mean stretch
_MOST_UNEXPLAINED = 0.2  # of the output's variance
_FEWEST_MOVES = 30  # on a handful of steps the test for feedback fires by chance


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
    # An excerpt cannot show how short stretches began, and they lose much by a free start.
    part = excerpt(prepared) if prepared.samples > _LONG * len(prepared.bounds) else prepared
    count, fits, alike = nu * (poles + zero + 2), [], alike_inputs(part, structure)
    for i in range(ny):
        errors = OutputErrors(prepared, structure, i, offset)
        spans = errors.spans(0)
        terms = len(spans.runs) * (errors.own_level + nu * (not prepared.steady))
        prepared.require_rows(spans.rows, count + terms + 1)
        guess, rough = None if guesses is None else guesses[i], None
        if part is not prepared:
            rough = _rough_table(OutputErrors(part, structure, i, offset), limits[i], guess, alike)
        search = Search(errors, limits[i], guess, alike)
        found = search.run(initial) if rough is None else search.resumed(rough)
        fits.append(output_fit(errors, found, i))
    prepared.warnings.extend(_input_warnings(prepared, count, zero))
    return announced(process_model(prepared, structure, fits, limits))


def _rough_table(
    errors: OutputErrors, limits: Array, guess: Array | None, alike: Mask
) -> Array | None:
    """The fit to an excerpt of a long record, unless the excerpt may be too short to show it."""
    longest = errors.length // 2
    if limits[:, 0].max() >= longest or errors.spans(0).rows < _LONG // 2:
        return None
    found = Search(errors, np.minimum(limits, longest), guess, alike).run("estimate")
    return found.table if found.variance < _MOST_UNEXPLAINED else None


def _checked_structure(poles: int, zero: Any, integrator: Any, underdamped: Any) -> Structure:
    zero, integrator = check_flag("zero", zero), check_flag("integrator", integrator)
    underdamped = None if underdamped is None else check_flag("underdamped", underdamped)
    poles = check_count("poles", poles, 0 if integrator and not zero else 1, 3)
    if underdamped and poles < 2:
        raise ArgumentError(
            f"an underdamped pair needs two poles, but poles is {poles}; pass 2 or 3"
        )
    return Structure(poles, zero, integrator, underdamped)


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


def _input_warnings(prepared: Prepared, count: int, zero: bool) -> list[str]:
    """Weak excitation and feedback. One step is excitation enough here."""
    messages = []
    if np.count_nonzero(np.diff(prepared.u), axis=1).max() > _FEWEST_MOVES * len(prepared.bounds):
        messages = screen(prepared, count // prepared.nu).warnings(count, feedthrough=zero)
    if prepared.inputs_move_together():
        messages.append(
            "weak excitation: the inputs move together, so the data cannot tell their paths apart; "
            "move them independently"
        )
    return messages
