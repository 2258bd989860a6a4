"""Switched ARX and ARMAX models, with the number of modes and the switching unknown."""

import contextlib
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import Prepared, prepare
from sysident.data.record import Experiments, as_experiments
from sysident.errors import (
    ArgumentError,
    DataError,
    LimitError,
    check_count,
    check_flag,
    check_option,
)
from sysident.estimate.switched_pieces import Pieces
from sysident.estimate.switched_result import Outcome, finished_switched
from sysident.estimate.switched_rule import Gating, simulation_rule
from sysident.estimate.switched_selection import Search
from sysident.models.base import announced
from sysident.models.orders import checked_orders
from sysident.models.switched_form import Layout
from sysident.models.switched_model import SwitchedModel, checked_layout
from sysident.numerics.threads import single_threaded

_MOST_UNASKED = 100  # coefficients of an ARMAX mode; the time grows as their square


class _Found(NamedTuple):
    """The best fit with one set of orders, perhaps only to pieces of the record."""

    search: Search
    pieces: Pieces
    outcome: Outcome
    curve: dict[int, float]
    gating: Gating | None
    capped: bool


@single_threaded
def switched(
    data: Experiments,
    na: ArrayLike,
    nb: ArrayLike = 0,
    nc: ArrayLike | None = None,
    nk: ArrayLike = 1,
    *,
    modes: int | None = None,
    max_modes: int = 10,
    method: Literal["hmm", "gmm"] = "hmm",
    criterion: Literal["bic", "aic"] = "bic",
    rounded: bool = False,
    rule: bool | None = None,
    offset: bool = True,
    starts: int = 8,
    seed: int = 0,
) -> SwitchedModel:
    """Fit A_i(q) y = B_i(q) u + C_i(q) e, where the active mode i is not known.

    Without ``modes``, the ``criterion`` picks their number. "hmm" takes the mode for a hidden
    Markov chain and maximises the likelihood. "gmm" is the method of Chai, Wang, Wang and Ji:
    a Gaussian mixture of the lagged signals, whose posteriors EM may have ``rounded``, and then
    recursive extended least squares. Both search from so many random ``starts``.

    Without ``nc`` the modes are ARX, unless "hmm" finds their errors coloured, as noise in the
    sensor makes them; it then tries ``nc`` equal to ``na``.
    ``rule`` says whether to learn a rule that picks the mode from the signals, for simulation. By
    default one is kept if it works. ``offset=False`` gives the modes no operating points.

    >>> import sysident as si
    >>> u, labels = np.random.default_rng(0).normal(size=300), np.arange(300) // 100 % 2
    >>> pair = [si.Polynomial(A=[1, -0.5], B=[0, gain]) for gain in (1.0, -2.0)]
    >>> data = si.Data(y=SwitchedModel(pair, 0.5).simulate(u, modes=labels), u=u)
    >>> model = switched(data, na=1, nb=1)
    >>> [float(mode.B[1].round(6)) for mode in model.modes], model.switch_times(data).tolist()
    ([1.0, -2.0], [100.0, 200.0])
    """
    check_option("method", method, ("hmm", "gmm"))
    check_option("criterion", criterion, ("bic", "aic"))
    if check_flag("rounded", rounded) and method != "gmm":
        raise ArgumentError('rounded=True is an option of method="gmm" only')
    rule = None if rule is None else check_flag("rule", rule)
    first = as_experiments(data)[0]
    orders = checked_orders(first.ny, first.nu, na=na, nb=nb, nc=0 if nc is None else nc, nk=nk)
    layout = checked_layout(orders)
    prepared = prepare(data, offset=offset, initial="estimate")
    rng = np.random.default_rng(check_count("seed", seed))
    starts = check_count("starts", starts, 1, 1000)

    def search_with(layout: Layout) -> _Found:
        pieces = Pieces(prepared, layout)
        for part in pieces.samples() if method == "hmm" else [prepared]:
            search = Search(part, layout, starts, rng)
            counts = search.mode_counts(modes, max_modes)
            outcome, curve = search.selected(counts, method, criterion, rounded)
            outcome, gating = search.with_gate(outcome, rule)
            if part is not prepared:
                pieces.check(outcome.trial)
        capped = modes is None and 1 < len(outcome.chances) == counts[-1]
        return _Found(search, pieces, outcome, curve, gating, capped)

    found = search_with(layout)
    may_add_noise = nc is None and method == "hmm" and orders.na.any()
    if may_add_noise and found.search.has_coloured_errors(found.outcome):
        with_noise = orders._replace(nc=orders.na.max(axis=1))
        if with_noise.free <= _MOST_UNASKED:
            with contextlib.suppress(DataError, LimitError):  # the record may not allow them
                found = min(found, search_with(checked_layout(with_noise)), key=_score)
        else:
            prepared.warnings.append(
                "the modes' errors are coloured, which biases them; pass nc, which is slow for so "
                "many coefficients, or fit fewer outputs at a time"
            )
    return announced(_finished(prepared, found, criterion))


def _score(found: _Found) -> float:
    """The criterion for each row, since two searches of a long record may see different pieces."""
    return found.curve[len(found.outcome.chances)] / found.search.rows


def _finished(prepared: Prepared, found: _Found, criterion: str) -> SwitchedModel:
    search, pieces, outcome, curve, gating, capped = found
    if search.prepared is not prepared:
        outcome = pieces.finished(outcome)
    if gating is not None:
        problem, laws = outcome.trial.problem, outcome.trial.dynamics.laws
        outcome = outcome._replace(rule=simulation_rule(search.layout, problem, laws, gating))
    if search.coloured:
        prepared.warnings.append(
            "one linear law with more lags explains the data better than any modes of these "
            "orders, so one mode is kept; raise na and nb, or nc if the sensor is noisy"
        )
    details = {"mode_counts": list(curve), "criteria": list(curve.values()), "criterion": criterion}
    return finished_switched(prepared, search.layout, outcome, details, capped=capped)
