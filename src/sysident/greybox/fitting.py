"""`fit`: physical parameters from data, with no initial guess."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import Experiments
from sysident.errors import ArgumentError, DataError, check_count, check_option
from sysident.greybox.description import check_known, name_list
from sysident.greybox.equations import Equations, check_equations
from sysident.greybox.linear_search import LinearSearch
from sysident.greybox.linear_starts import MATCHING_STARTS
from sysident.greybox.nonlinear_search import NonlinearSearch
from sysident.greybox.physical_model import PhysicalModel
from sysident.greybox.problem import Problem
from sysident.greybox.result import fitted_model
from sysident.greybox.search import Search
from sysident.models.base import announced
from sysident.numerics.arrays import Mask
from sysident.numerics.threads import single_threaded

ProcessNoise = bool | Literal["auto"] | Sequence[str]
MOST_STARTS = 10_000


@single_threaded
@np.errstate(all="ignore")  # starts overflow as a matter of course
def fit(
    data: Experiments,
    equations: Equations,
    *,
    start: str = "auto",
    starts: int | None = None,
    process_noise: ProcessNoise = "auto",
    times: ArrayLike | Sequence[ArrayLike] | None = None,
    seed: int = 0,
) -> PhysicalModel:
    """Estimate the parameters, and the initial states that are not given, by maximum likelihood.

    Channels match the equations' by position. Each output has its own noise variance.

    By default several kinds of ``start`` take turns until the best fit is settled; ``starts``
    limits their number. For linear equations they are "polynomial", "similarity" and
    "difference-of-convex" (or, by name only, "sum-of-squares"), which match a black-box model
    (Ljung 2019, section 4). For others they are "regression" (section 5) and "shooting". Both
    have "random" and "guess".

    ``process_noise`` adds white noise to all the rates of linear equations, or to those named.
    With "auto" it is added when the errors are coloured and BIC prefers it. ``times`` gives each
    row's time where the samples are irregular; for several experiments, pass a list of arrays.

    >>> import sysident as si
    >>> tank = Equations({"h": "u - k*sqrt(h)"}, ["h"], ["u"])
    >>> u = np.repeat([1.0, 0.2, 0.7], 20)
    >>> y = PhysicalModel(tank, {"k": 0.5}, initial=1.0).simulate(u, dt=0.5)
    >>> round(fit(si.Data(y=y, u=u, dt=0.5), tank).parameters["k"], 6)
    0.5
    """
    check_equations(equations, "fit(data, equations)")
    problem, seed = Problem(data, equations, times), check_count("seed", seed)
    starts = None if starts is None else check_count("starts", starts, 1, MOST_STARTS)
    special = MATCHING_STARTS if problem.is_linear else ("shooting",)
    check_option("start", start, ("auto", *special, "regression", "random", "guess"))
    noisy = _noisy_states(problem, process_noise)
    if noisy is not None and start == "regression":
        raise ArgumentError('start="regression" cannot fit process_noise; leave one of them out')
    problem.require_samples()
    search: Search
    if problem.is_linear and start != "regression":
        search = LinearSearch(problem, seed, noisy)
        if process_noise == "auto" and search.is_unstable:
            search = LinearSearch(problem, seed, np.ones(len(equations.states), dtype=bool))
    else:
        search = NonlinearSearch(problem, seed)
    search.run(start, starts)
    if isinstance(search, LinearSearch) and process_noise == "auto":
        search = _with_noise_if_better(search, seed, start, starts)
    if not search.pool.found:
        raise DataError(
            f"none of {search.pool.tried} starts gave a finite simulation; check the equations' "
            "signs and initial values, or give a guess= or bounds="
        )
    if start == "auto":
        search.seek_rivals()
        if isinstance(search, LinearSearch):
            search.prefer_stable(starts)
    return announced(fitted_model(search))


def _noisy_states(problem: Problem, process_noise: ProcessNoise) -> Mask | None:
    if process_noise is False or (isinstance(process_noise, str) and process_noise == "auto"):
        return None
    if not problem.is_linear:
        raise ArgumentError("process_noise needs linear equations and evenly timed samples")
    states = problem.equations.states
    names = states if process_noise is True else name_list("process_noise", process_noise)
    check_known("process_noise", names, states, "a state")
    return np.array([name in names for name in states])


def _with_noise_if_better(plain: LinearSearch, seed: int, start: str, starts: int | None) -> Search:
    """Coloured errors mean that a disturbance drives the states, and then a filter does better."""
    pool, problem = plain.pool, plain.problem
    order = len(problem.system.x)
    # Where a black box's simulation leaves white errors, the fault is in the equations instead.
    if plain.noisy is not None or plain.bound is not None or pool.is_exact or pool.is_white:
        return plain
    if pool.found and (pool.within(0.0)[0].trial.variances.max() < 1e-9 or pool.colour < 0.1):
        return plain
    noisy = LinearSearch(problem, seed, np.ones(order, dtype=bool))
    noisy.carry_over(pool.ties()[:2])
    penalty = order * np.log(len(problem.y))
    if pool.found and not noisy.pool.least + penalty < pool.least:
        return plain
    if not noisy.pool.is_white:
        noisy.run(start, starts or 8)
    return noisy
