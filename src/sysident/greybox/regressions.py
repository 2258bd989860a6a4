"""`input_output`: the equations with their states eliminated, as linear regressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flint import fmpq_mpoly_ctx

from sysident.errors import ModelError, check_positive
from sysident.greybox.budget import Budget, TooHardError
from sysident.greybox.elimination import Elimination, Powers, Relation, measured_states
from sysident.greybox.equations import Equations, check_equations
from sysident.greybox.expression import Node, evaluate

Polynomial = Mapping[Powers, Any]


@dataclass(frozen=True)
class Regression:
    """``target`` = Σ coefficient · regressor, as text; a prime is a derivative in time.

    ``regressors`` maps each coefficient, a function of the parameters, to its signal.
    """

    target: str
    regressors: dict[str, str]

    def __str__(self) -> str:
        terms = [f"{_factor(k)}*{_factor(v)}" for k, v in self.regressors.items()]
        return f"{self.target} = {' + '.join(terms) or 0}"


def no_regression() -> ModelError:
    """The error for equations that elimination cannot handle."""
    return ModelError(
        "no regression was found: elimination needs equations that are rational in the unmeasured "
        "states and the parameters, and small enough to finish in time"
    )


def split(relation: Relation) -> list[tuple[Polynomial, Polynomial]]:
    """A relation as (coefficient, signal) pairs, the one with the simplest coefficient first.

    Parameter monomials that multiply the same signal share one coefficient.
    """
    signals: dict[Powers, dict[Powers, Any]] = {}
    for monomial, coefficient in relation.terms.items():
        for powers, value in coefficient.items():
            signals.setdefault(powers, {})[monomial] = value
    groups: dict[Any, dict[Powers, Any]] = {}
    for powers, signal in signals.items():
        lead = signal[max(signal)]
        groups.setdefault(tuple(sorted((m, v / lead) for m, v in signal.items())), {})[powers] = (
            lead
        )
    pairs = [(coefficient, dict(signal)) for signal, coefficient in groups.items()]
    return sorted(pairs, key=lambda pair: (len(pair[0]), max(map(sum, pair[0]))))


def polynomial_text(terms: Polynomial, names: Sequence[str]) -> str:
    """A polynomial in the syntax of `Equations`, positive terms first."""
    parts = []
    for powers, value in sorted(terms.items(), key=lambda term: term[1] < 0):
        size = [str(abs(value)) if value.q < 100 else repr(abs(int(value.p)) / int(value.q))]
        factors = [n if k == 1 else f"{n}**{k}" for n, k in zip(names, powers, strict=True) if k]
        parts.append(
            f"{'-' if value < 0 else '+'} " + "*".join(size * (abs(value) != 1) + factors or "1")
        )
    text = " ".join(parts)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _factor(text: str, marks: str = " -") -> str:
    return f"({text})" if any(mark in text for mark in marks) else text


def ratio_text(
    above: Polynomial, below: Polynomial, names: Sequence[str], *, monic: bool = True
) -> str:
    """A ratio in lowest terms; with ``monic``, less any numerical factor."""
    ring = fmpq_mpoly_ctx.get(("v", len(names)), "degrevlex")
    a, b = ring.from_dict(dict(above)), ring.from_dict(dict(below))
    common = a.gcd(b) * b.leading_coefficient()
    a, b = a / common, b / common
    top, bottom = (
        polynomial_text(p.to_dict(), names)
        for p in (a / a.leading_coefficient() if monic else a, b)
    )
    return top if bottom == "1" else f"{_factor(top, ' ')}/{_factor(bottom, ' */')}"


def input_output(equations: Equations, *, time_limit: float = 3.0) -> list[Regression]:
    """For each output, the regression that the equations imply (Ljung 2019, eq. 46).

    >>> growth = Equations({"y": "a*y/(b + y) - y + u"}, ["y"], ["u"])
    >>> print(input_output(growth)[0])
    y*y' + y**2 - y*u = a*y + b*(u - y' - y)
    """
    check_equations(equations, "input_output(equations)")
    try:
        found = Elimination(equations.system, Budget(check_positive("time_limit", time_limit)))
    except TooHardError, ZeroDivisionError:
        raise no_regression() from None
    outputs, system = list(equations.outputs), equations.system
    labels = {
        node: outputs[k] + "'" * order for node, (k, order) in measured_states(system).items()
    }
    labels |= zip(system.u + system.theta, equations.inputs + equations.parameters, strict=True)
    parameters = _texts(found.coefficients, labels)
    bases = [*outputs, *_texts(system.u + found.functions, labels)]
    signals = [name + "'" * order for name in bases for order in range(found.depth)]
    regressions = []
    for relation in found.relations:
        (divisor, target), *rest = split(relation)
        regressors = {}
        for coefficient, signal in rest:
            text = ratio_text(coefficient, divisor, parameters, monic=False)
            side = 1 if text.startswith("-") else -1
            text = ratio_text(
                {k: -side * v for k, v in coefficient.items()}, divisor, parameters, monic=False
            )
            regressors[text] = polynomial_text({k: side * v for k, v in signal.items()}, signals)
        regressions.append(Regression(polynomial_text(target, signals), regressors))
    return regressions


def _texts(roots: Sequence[Node], labels: Mapping[Node, str]) -> list[str]:
    forms = {
        "add": "({} + {})",
        "multiply": "{}*{}",
        "divide": "({}/({}))",
        "power": "(({})**({}))",
        "pick": "({1} if {0} > 0 else {2})",
    }

    def rule(node: Node, parts: list[str]) -> str:
        if not parts:
            return labels[node] if node.mask else f"{node.value:.12g}"
        return forms.get(node.operation, node.operation + "({})").format(*parts)[:1000]

    return evaluate(roots, rule)
