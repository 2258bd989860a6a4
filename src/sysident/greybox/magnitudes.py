"""Plausible sizes for parameters and states, in whatever units, from the data's own sizes.

A term matters only if it is about as large as those it is added to; a rate is about its state
times a frequency that the record can show; an output is as large as it was measured. In logarithms
these are linear equations. A random right-hand side gives a random start whose dimensionless groups
are all near one.
"""

from typing import NamedTuple

import numpy as np

from sysident.greybox.expression import ZERO, Node, evaluate, numbers
from sysident.greybox.problem import Problem, level, spread
from sysident.numerics.arrays import Array

_TERM_SCATTER, _RATE_SCATTER = 1.0, 1.0  # standard deviations, in natural logarithms
_MOST_EXPONENTIALS, _MOST_TERMS = 20, 100


class Sizes(NamedTuple):
    """Positive sizes of the states and of the parameters."""

    states: Array
    theta: Array


def typical_rate(problem: Problem) -> float:
    """One over the time in which the outputs move by their standard deviation."""
    longest = max(problem.stretches, key=lambda stretch: len(stretch.y))
    times = []
    for signal in longest.y.T:
        clock, signal = longest.times[~np.isnan(signal)], signal[~np.isnan(signal)]
        lag = 1
        while 4 * lag < len(signal) and np.std(signal[lag:] - signal[:-lag]) < 0.8 * np.std(signal):
            lag += max(1, lag // 2)
        if lag < len(signal):
            times.append(np.mean(clock[lag:] - clock[:-lag]))
    return float(np.exp(-np.mean(np.log(times)))) if times else 1 / problem.duration


class Magnitudes:
    """A size's logarithm is a form over [variables, output sizes, rate, 1, exponentials]."""

    def __init__(self, problem: Problem) -> None:
        system = self._system = problem.system
        self._problem, self.rate = problem, typical_rate(problem)
        self._variables = len(system.x) + len(system.z) + system.nu + system.parameter_count
        self._rate = self._variables + len(system.outputs)
        self._exponentials: list[Node] = []
        self._basis = np.eye(self._rate + 2 + _MOST_EXPONENTIALS)
        self._rows: list[tuple[Array, float, float]] = []  # a form near zero, weight, scatter
        self._balance_equations()
        self._add_knowledge()
        forms, weights, self._scatter = map(np.array, zip(*self._rows, strict=True))
        self._unknown = np.array([int(v.value) for v in system.x + system.z + system.theta])
        self._forms = forms
        weighted = forms[:, self._unknown] * weights[:, None]
        self._solver = -np.linalg.pinv(weighted, rcond=1e-10) * weights

    def _balance_equations(self) -> None:
        system, basis, order = self._system, self._basis, len(self._system.x)
        terms = evaluate([*system.roots, *system.start], self._terms)
        for i, parts in enumerate(terms[:order]):
            self._rows += [(one - basis[i] - basis[self._rate], 1, _RATE_SCATTER) for one in parts]
        for j, parts in enumerate(terms[order : order + len(system.outputs)]):
            size = basis[self._variables + j]
            self._rows += [(one - size, 3 / len(parts), 0.5 * (len(parts) > 1)) for one in parts]
        for parts in terms[order + len(system.outputs) : -order]:
            self._sum(parts)
        for i, parts in enumerate(terms[-order:]):
            if parts:
                self._rows.append((self._sum(parts) - basis[i], 0.3, _TERM_SCATTER))

    def _add_knowledge(self) -> None:
        equations, one = self._problem.equations, self._basis[self._rate + 1]
        names = [*equations.states, *equations.parameters]
        for name, node in zip(names, self._system.x + self._system.theta, strict=True):
            form, (low, high) = self._basis[int(node.value)], equations.limits([name])[:, 0]
            if equations.guess.get(name):
                self._rows.append((form - np.log(abs(equations.guess[name])) * one, 3, 0.7))
            elif low * np.sign(high) > 0 and np.isfinite(high - low):
                logs = np.log(np.abs([low, high]))
                width = float(np.ptp(logs))
                self._rows.append((form - logs.mean() * one, min(4 / width, 3), width / 4))
            self._rows.append((form, 1e-3, 0.0))  # what nothing else fixes is about one

    def _terms(self, node: Node, parts: list[list[Array]]) -> list[Array]:
        """The forms of the terms that add up to a node."""
        one = self._basis[self._rate + 1]
        if node.operation == "constant":
            return [] if node is ZERO else [np.log(abs(node.value)) * one]
        if node.operation == "variable":
            return [self._basis[int(node.value)]]
        if node.operation in ("add", "pick"):
            terms = parts[-2] + parts[-1]  # sums of sums can double in length at each level
            return terms if len(terms) <= _MOST_TERMS else [self._sum(terms)]
        a, b = self._sum(parts[0]), self._sum(parts[-1]) if len(parts) > 1 else one
        match node.operation:
            case "multiply":
                return [a + b]
            case "divide":
                return [a - b]
            case "power" if not node.arguments[1].mask:
                return [a * node.arguments[1].value]
            case "power":
                self._rows.append((b, 2.0, 0.6))
            case "exp":  # in Arrhenius' law the exponent is about 20
                self._rows.append((a - 0.7 * one, 0.5, 1.3))
            case "tanh" | "sin" | "cos" | "log":
                self._rows.append((a, 0.7, _TERM_SCATTER))
        if node.operation in ("exp", "power") and len(self._exponentials) < _MOST_EXPONENTIALS:
            self._exponentials.append(node)
            return [self._basis[self._rate + 1 + len(self._exponentials)]]
        return [0 * one]

    def _sum(self, terms: list[Array]) -> Array:
        mean = np.asarray(np.mean(terms, axis=0)) if terms else 0 * self._basis[0]
        if len(terms) > 1:
            self._rows += [(term - mean, 1.0, _TERM_SCATTER) for term in terms]
        return mean

    def draw(self, rng: np.random.Generator | None = None, *, levels: bool = False) -> Sizes:
        """Random sizes, or without ``rng`` the central ones.

        Signals count by how much they vary, or with ``levels`` by their distance from zero.
        """
        system, problem = self._system, self._problem
        size = level if levels else spread
        logs = np.zeros(len(self._basis))
        logs[[int(u.value) for u in system.u]] = np.log(size(problem.u))
        logs[self._variables : self._rate] = np.log(size(problem.y))
        logs[self._rate : self._rate + 2] = np.log(self.rate), 1.0
        noise = np.zeros(len(self._scatter))
        if rng is not None:
            logs[self._rate] += 0.7 * rng.normal()
            noise = self._scatter * rng.uniform(0.7, 2) * rng.normal(size=len(noise))
        for _ in range(2 if self._exponentials else 1):
            logs[self._unknown] = 0.0
            logs[self._unknown] = np.clip(self._solver @ (self._forms @ logs + noise), -200, 200)
            sizes = np.exp(logs[: self._variables])
            for k, value in enumerate(numbers(self._exponentials, sizes)):
                logs[self._rate + 2 + k] = np.log(np.clip(np.nan_to_num(value), 1e-30, 1e30))
        return Sizes(sizes[: len(system.x)], sizes[self._variables - system.parameter_count :])

    def signed(self, theta: Array, flips: Array | float = 1.0) -> Array:
        """Sizes as parameters within their bounds: positive, but for guesses, bounds and flips."""
        equations = self._problem.equations
        lower, upper = equations.limits()
        guessed = np.sign([equations.guess.get(name) or 1.0 for name in equations.parameters])
        theta = theta * np.where(upper <= 0, -1.0, np.where(lower >= 0, 1.0, guessed * flips))
        return np.asarray(np.clip(theta, lower, upper))
