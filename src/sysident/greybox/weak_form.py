"""Estimate parameters from the input-output equations, in weak form.

Each term is integrated against smooth windows. Where it is a derivative of a measured quantity,
integration by parts moves the derivative onto the window, and noise is never differentiated.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sysident.data.record import Experiments
from sysident.errors import DataError, SysidentError, warn
from sysident.greybox.budget import Budget, TooHardError
from sysident.greybox.dynamics import windows
from sysident.greybox.elimination import Elimination, Powers, measured_states
from sysident.greybox.equations import Equations, check_equations
from sysident.greybox.expression import ONE, ZERO, Node, constant, derivative, numbers
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.native import Routine
from sysident.greybox.problem import Problem, joined
from sysident.greybox.regressions import Polynomial, no_regression, split
from sysident.greybox.smoothing import Signals
from sysident.greybox.system import System
from sysident.greybox.trial import Evaluation, Objective, Trial, condensed, single_block, triangular
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.threads import single_threaded

_WORK, _MOST_TERMS, _HIGHEST_ORDER = 3e6, 200, 4
_POOR_SHARE = 0.2  # of an equation's target left unexplained, or of an output missing


class Estimate(NamedTuple):
    """``unexplained`` is the share of the target that is left. The ``blind`` are not fixed."""

    theta: Array
    unexplained: float
    blind: Mask


class _Regressions:
    """The ``signals`` of each equation, and a routine for their ``coefficients``."""

    def __init__(self, system: System) -> None:
        self.elimination = found = Elimination(system, Budget(work=_WORK))
        parts = [pairs for pairs in map(split, found.relations) if len(pairs) > 1]
        self.order = max(relation.order for relation in found.relations)
        if (
            not parts
            or self.order > _HIGHEST_ORDER
            or sum(len(one.terms) for one in found.relations) > _MOST_TERMS
        ):
            raise TooHardError
        self.signals = [[signal for _, signal in pairs] for pairs in parts]
        ratios = [self._node(one) / self._node(pairs[0][0]) for pairs in parts for one, _ in pairs]
        self.coefficients = Routine(
            ratios, by_theta=[derivative(ratios, one) for one in system.theta]
        )

    def _node(self, polynomial: Polynomial) -> Node:
        total = ZERO
        for powers, value in polynomial.items():
            term = ONE
            for factor, power in zip(self.elimination.coefficients, powers, strict=True):
                term = term * factor ** constant(power)
            total = total + constant(float(value)) * term
        return total


@functools.lru_cache(maxsize=32)
def _regressions(system: System) -> _Regressions | None:
    try:
        return _Regressions(system)
    except TooHardError, ArithmeticError:
        return None


class _Terms:
    """The monomials of the relations on one stretch."""

    def __init__(self, elimination: Elimination, signals: Signals) -> None:
        self._elimination, self.signals = elimination, signals
        self.value = functools.cache(self._value)

    def _value(self, index: int, order: int) -> Array:
        system, signals = self._elimination.system, self.signals
        ny = len(system.outputs)
        if index < ny:
            return signals.output(index, order)
        if order:
            return np.asarray(np.gradient(self.value(index, order - 1), signals.step))
        if index < ny + system.nu:
            return signals.input(index - ny)
        function = self._elimination.functions[index - ny - system.nu]
        sources = measured_states(system) | {u: (ny + j, 0) for j, u in enumerate(system.u)}
        values = {
            int(k.value): self.value(*v) for k, v in sources.items() if k.mask & function.mask
        }
        return np.asarray(np.nan_to_num(numbers([function], values)[0]))

    def by_parts(self, powers: Powers) -> tuple[Array, int]:
        """A signal, and how often to differentiate it to get the monomial."""
        factors = {
            divmod(k, self._elimination.depth): power for k, power in enumerate(powers) if power
        }
        if factors:
            index, order = max(factors)
            below = factors.get((index, order - 1), 0)
            if order and factors[index, order] == 1 and len(factors) == 1 + bool(below):
                if not below:
                    return self.value(index, 0), order
                return self.value(index, order - 1) ** (below + 1) / (below + 1), 1
        product = np.ones(len(self.signals.times))
        for key, power in factors.items():
            product = product * self.value(*key) ** power
        return product, 0


class _EquationError(Objective):
    """|Φ c(θ)|² at one window width, with each equation weighted by its least possible error."""

    floor = 1e-24

    def __init__(
        self, problem: Problem, found: _Regressions, terms: list[_Terms], width: int
    ) -> None:
        self._routine, factors, shares = found.coefficients, [], []
        self._padding = np.zeros(len(problem.system.x) + problem.system.nu)
        self.lower, self.upper = problem.equations.limits()
        smoothness = max(4, found.order + 2)
        for signals in found.signals:
            columns = [
                joined([_integral(one, s, width, smoothness) for one in terms]) for s in signals
            ]
            parts = (
                np.nan_to_num([column[rows] for column in columns])
                for rows in windows(len(columns[0]))
            )
            R = triangular(condensed(parts)).T
            sizes = np.linalg.norm(R, axis=0) + 1e-300
            unit = R / sizes
            share = np.linalg.norm(
                unit[:, 0] - unit[:, 1:] @ solve_least_squares(unit[:, 1:], unit[:, 0])[0]
            )
            shares.append(max(float(share), 1e-6))
            factors.append(R / (sizes[0] * shares[-1]))
        self._factor, self.unexplained = block_diag(*factors), max(shares)
        self.counts, self._equations = np.array([100.0]), len(factors)

    def evaluate(self, vector: Array) -> Evaluation:
        values = self._routine(np.append(self._padding, vector)) @ self._factor.T
        return single_block(vector, values[0], lambda: values[1:])

    def judged(self, theta: Array) -> Estimate:
        """Some parameters, with how well the equations hold there and what they determine."""
        values = np.nan_to_num(self._routine(np.append(self._padding, theta)) @ self._factor.T)
        sizes = np.linalg.norm(values, axis=1) + 1e-300
        left, spans, _ = np.linalg.svd(values[1:] / sizes[1:, None])
        blind = np.linalg.norm(left[:, np.sum(spans > 1e-7) :], axis=1) > 1e-3
        return Estimate(theta, sizes[0] * self.unexplained / np.sqrt(self._equations), blind)


def _integral(terms: _Terms, polynomial: Polynomial, width: int, smoothness: int) -> Any:
    return sum(
        float(value) * terms.signals.windowed(*terms.by_parts(powers), width, smoothness)
        for powers, value in polynomial.items()
    )


def regression_estimates(
    problem: Problem, magnitudes: Magnitudes, rng: np.random.Generator
) -> list[Estimate]:
    """Parameters from up to two window widths, the more trusted first; or none."""
    found = _regressions(problem.system)
    stretches = [one for one in map(Signals, problem.stretches) if len(one.times) >= 12]
    if found is None or not stretches:
        return []
    terms = [_Terms(found.elimination, one) for one in stretches]
    longest = max(len(one.times) for one in stretches)
    widths = [int(width) for width in 4 * 2.5 ** np.arange(12) if width <= max(longest / 6, 4)]
    objectives = [_EquationError(problem, found, terms, width) for width in widths]
    # Wide windows average noise away, but blur the fast terms: widen only while the error falls.
    shares = [one.unexplained for one in objectives]
    chosen = next(
        k for k, wider in enumerate([*shares[1:], np.inf]) if not wider < 0.98 * shares[k]
    )
    others = objectives[chosen - 1 : chosen] or objectives[chosen + 1 : chosen + 2]
    return [_solve(problem, one, magnitudes, rng) for one in [objectives[chosen], *others]]


def _solve(
    problem: Problem, objective: _EquationError, magnitudes: Magnitudes, rng: np.random.Generator
) -> Estimate:
    """The regression is linear in functions of θ; this finds θ from them."""
    trials: list[Trial] = []
    for attempt in range(12):
        flips = rng.choice(np.array([-1.0, 1.0]), problem.count) if attempt > 3 else 1.0
        theta = magnitudes.signed(magnitudes.draw(rng if attempt else None).theta, flips)
        logarithmic = np.full(problem.count, attempt % 2 == 0)
        rough = Trial(objective, theta, logarithmic).descend(15, 0.1).trial.vector
        trials.append(Trial(objective, rough).descend(30, 1e-6).trial)
        best = min(trials, key=lambda trial: round(trial.loss, 3))
        excess = 100 * best.variances[0]  # over the least error that any coefficients allow
        agreed = sum(one.loss < best.loss + 0.01 for one in trials) >= 2
        if excess < 1.001 or (agreed and excess < 4 * len(problem.scale)):
            break
    return objective.judged(best.vector)


def no_estimate(problem: Problem) -> SysidentError:
    """Why `regression_estimates` gave none."""
    if _regressions(problem.system) is None:
        return no_regression()
    return DataError("too few samples: the regression needs 13 in a row of every output")


@single_threaded
@np.errstate(all="ignore")
def regression(data: Experiments, equations: Equations, *, times: Any = None) -> dict[str, float]:
    """The parameters by the regression of `input_output` alone, with no simulation.

    Noise biases it somewhat, so `fit` uses it only as a start. It needs no initial state, and it
    suits unstable plants and closed-loop records, as in a robot's inverse dynamics.

    >>> import sysident as si
    >>> y = 5 * np.exp(-0.3 * np.arange(200) / 20)
    >>> round(regression(si.Data(y, dt=1 / 20), Equations({"x": "-k*x"}, ["x"]))["k"], 3)
    0.3
    """
    check_equations(equations, "regression(data, equations)")
    problem = Problem(data, equations, times)
    problem.require_samples()
    estimates = regression_estimates(problem, Magnitudes(problem), np.random.default_rng(0))
    if not estimates:
        raise no_estimate(problem)
    theta, unexplained, blind = estimates[0]
    if blind.any():
        names = ", ".join(itertools.compress(equations.parameters, blind))
        warn(f"the regression cannot determine {names} from these data; see identifiability")
    elif not unexplained < _POOR_SHARE:
        warn(
            f"the regression leaves {min(unexplained, 1):.0%} of its target unexplained, so noise, "
            "gaps or wrong equations may have biased it badly; use fit"
        )
    elif (missing := np.isnan(problem.y).mean(axis=0).max()) > _POOR_SHARE:
        warn(f"{missing:.0%} of an output is missing, which the regression interpolates; use fit")
    return dict(zip(equations.parameters, theta.tolist(), strict=True))
