"""From a finished search to a model, with its report and its doubts."""

from typing import Any

import numpy as np

from sysident.greybox.dynamics import initial_state
from sysident.greybox.expression import derivative, numbers, variable
from sysident.greybox.innovations import PredictionError
from sysident.greybox.parsing import Formula
from sysident.greybox.physical_model import PhysicalModel
from sysident.greybox.pool import EQUAL_LOSS, Found
from sysident.greybox.problem import Problem
from sysident.greybox.search import Search
from sysident.greybox.trial import Trial
from sysident.greybox.uncertainty import Determinacy
from sysident.models.report import Report, criteria
from sysident.numerics.arrays import Array


def fitted_model(search: Search) -> PhysicalModel:
    """The model of the best minimum."""
    problem, best = search.problem, search.pool.ties()[0]
    trial, names, first = best.trial, problem.equations.parameters, problem.experiments[0]
    known = Determinacy(problem, trial)
    covariance, states = known.covariance(), _initial_states(problem, trial.vector)
    rivals = _rivals(search, known, np.sqrt(np.abs(np.diag(covariance))))
    details = {
        "start": best.start,
        "starts": search.pool.tried,
        "certified": search.is_certified,
        "initial_states": states,
        "unidentifiable": [k for k, lost in zip(names, known.unidentifiable, strict=True) if lost],
        "combinations": {
            k: _estimate(k, names, known.theta, covariance) for k in known.combinations
        },
        "rivals": [dict(zip(names, rival.tolist(), strict=True)) for rival in rivals],
    }
    messages = _doubts(problem, known, details, covariance) + _search_doubts(search, best, known)
    report = _report(search, best, covariance=covariance, warnings=tuple(messages), details=details)
    ny = len(problem.scale)
    noise = _noise(problem, trial)
    return PhysicalModel(
        problem.equations,
        dict(zip(names, known.theta.tolist(), strict=True)),
        initial=states[0],
        process_noise=noise[:-ny],
        measurement_noise=noise[-ny:],
        hold=first.hold,
        report=report,
        **{name: getattr(first, name) for name in ("inputs", "outputs", "units", "time_unit")},
    )


def _report(search: Search, best: Found, **fields: Any) -> Report:
    problem, trial = search.problem, best.trial
    filtered = isinstance(trial.objective, PredictionError)
    samples, ny = round(problem.counts.mean()), len(problem.scale)
    count = len(trial.vector) - ny * filtered
    log_loss = (trial.loss + 2 * problem.counts @ np.log(problem.scale)) / problem.counts.mean()
    return Report(
        method=f"grey-box {'prediction' if filtered else 'output'} error",
        samples=samples,
        parameter_count=count,
        dt=problem.dt,
        u_range=np.array([problem.u.min(axis=0), problem.u.max(axis=0)]),
        y_range=np.array([np.nanmin(problem.y, axis=0), np.nanmax(problem.y, axis=0)]),
        converged=best.converged or search.pool.is_exact,
        **(criteria(float(log_loss), samples, count, ny) | fields),
    )


def _search_doubts(search: Search, best: Found, known: Determinacy) -> list[str]:
    pool = search.pool
    if pool.is_exact:
        return []
    if not best.converged:
        return ["the search stopped before it converged; give a guess= or bounds="]
    if pool.tried > 2 and pool.repeats == 1 and not known.is_white:
        return [
            f"only one of {pool.tried} starts reached this fit, so a better one may exist; raise "
            "starts=, or give a guess= or bounds="
        ]
    return []


def _initial_states(problem: Problem, vector: Array) -> Array:
    theta = vector[: problem.count]
    return np.array(
        [
            initial_state(problem.system, theta, one.free, vector[own])[0]
            for one, _, own in problem.layout()
        ]
    )


def _noise(problem: Problem, trial: Trial) -> Array:
    """The standard deviations of the noise on the states, then on the outputs."""
    if not isinstance(trial.objective, PredictionError):
        return np.append(np.zeros(len(problem.system.x)), np.sqrt(trial.variances) * problem.scale)
    innovations = trial.objective.innovations(trial.vector)[1]
    factor = np.sqrt(np.sum(innovations**2) / problem.counts.sum() + 1e-30)
    return np.asarray(trial.objective.levels(trial.vector) * factor)


def _estimate(text: str, names: tuple[str, ...], theta: Array, covariance: Array) -> list[float]:
    """The value and the standard error of a combination."""
    variables = [variable(k) for k in range(len(names))]
    node = Formula("a combination", text).build(dict(zip(names, variables, strict=True)))
    value, *slopes = numbers([node, *(derivative([node], one)[0] for one in variables)], theta)
    return [float(value), float(np.sqrt(abs(np.array(slopes) @ covariance @ np.array(slopes))))]


def _rivals(search: Search, known: Determinacy, errors: Array) -> list[Array]:
    """Minima as good as the best, that differ significantly in an identifiable parameter."""
    distinct, seen = [known.theta], ~known.unidentifiable
    for found in search.pool.within(EQUAL_LOSS):
        theta = found.trial.vector[: len(errors)]
        margin = 4 * errors + 1e-3 * np.abs(theta)
        if all((np.abs(theta - other) > margin)[seen].any() for other in distinct):
            distinct.append(theta)
    return distinct[1:]


def _doubts(
    problem: Problem, known: Determinacy, details: dict[str, Any], covariance: Array
) -> list[str]:
    names, messages = np.array(problem.equations.parameters), []
    if details["unidentifiable"]:
        messages.append(
            f"from these data, {known.message()}; put a known value in constants=, give the "
            "initial state, or measure or excite more"
        )
    if rivals := details["rivals"]:
        pairs = zip(rivals[0].items(), known.theta, strict=True)
        changes = [f"{k} = {v:.4g}" for (k, v), own in pairs if abs(v - own) > 1e-2 * abs(own)]
        messages.append(
            f"other parameters fit equally well, such as {', '.join(changes[:6])}; "
            "see model.rivals, and choose with bounds= or guess="
        )
    lower, upper = problem.equations.limits()
    if (pressed := (known.theta <= lower) | (known.theta >= upper)).any():
        messages.append(
            f"{', '.join(names[pressed])} ended on a bound, so the intervals are not valid"
        )
    # An offset or an entry may well be zero, but a divisor that may be has not been found.
    vague = (np.diag(covariance) > known.theta**2) & ~known.unidentifiable
    if (vague := vague & ~problem.system.enters_affinely).any():
        messages.append(
            f"the data barely determine {', '.join(names[vague])}: the standard error exceeds the "
            "value; excite the plant more, or simplify the equations"
        )
    if details["certified"] is False:
        messages.append(
            "a black-box model of the same order fits significantly better, so either the "
            "equations lack something or the search missed the best fit"
        )
    elif known.unexplained > 0.5:
        messages.append(
            "the model explains less than half of any output's variance; check the equations"
        )
    return messages
