"""`Equations`: a plant's physics, written once."""

import inspect
import math
import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from sysident.data.record import Immutable
from sysident.errors import ArgumentError, LimitError, ReadError, SysidentError
from sysident.greybox.description import (
    MOST_NAMES,
    Description,
    check_known,
    interval,
    name_list,
    number,
    table,
    text,
)
from sysident.greybox.parsing import Formula
from sysident.greybox.system import System
from sysident.numerics.arrays import Array
from sysident.saveable import Saveable

Texts = Mapping[str, str | float]
LARGEST_TOML = 2**20
_PARTS = ("states", "outputs", "terms", "constraints", "initial")


class Equations(Immutable, Saveable, kind="greybox.Equations"):
    """dx/dt = f(x, z, u, θ), y = h(x, z, u, θ), 0 = g(x, z, u, θ).

    ``states`` maps each state to its rate of change, and ``outputs`` each measurement to its value
    (or lists the measured names). ``terms`` are named sub-expressions. ``constraints`` maps each
    algebraic variable z to an expression that is zero, or to "left = right". ``constants`` are
    known numbers. Every other name is a parameter; listing them in ``parameters`` makes any other
    name an error. ``initial`` gives starting values, as numbers or in parameters, or is "zero";
    the rest are estimated for each experiment. ``bounds`` and ``guess`` are optional, for
    parameters and estimated initial states. The text is parsed, and never executed.

    >>> motor = Equations(states={"angle": "speed", "speed": "(beta*u - speed)/tau"},
    ...                   outputs={"y": "angle"}, inputs=["u"], initial="zero")
    >>> motor.parameters, motor.is_linear
    (('beta', 'tau'), True)
    """

    states: dict[str, str]
    outputs: dict[str, str]
    inputs: tuple[str, ...]
    initial: dict[str, str]
    terms: dict[str, str]
    constraints: dict[str, str]
    constants: dict[str, float]
    bounds: dict[str, tuple[float, float]]
    guess: dict[str, float]
    parameters: tuple[str, ...]
    system: System

    def __init__(
        self,
        states: Texts,
        outputs: Texts | Sequence[str],
        inputs: str | Sequence[str] = (),
        *,
        initial: Texts | Sequence[float] | Literal["zero", "estimate"] | None = None,
        terms: Texts | None = None,
        constraints: Texts | None = None,
        constants: Mapping[str, float] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        guess: Mapping[str, float] | None = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        states, inputs = table("states", states), name_list("inputs", inputs)
        if not isinstance(outputs, Mapping):
            outputs = {name: name for name in name_list("outputs", outputs)}
        if not states or not outputs:
            raise ArgumentError("the equations need at least one state and one output")
        given = (states, outputs, terms, constraints, _initial_values(initial, states))
        texts = {
            part: {k: text(f"{part}[{k!r}]", v) for k, v in table(part, entries).items()}
            for part, entries in zip(_PARTS, given, strict=True)
        }
        check_known("initial", texts["initial"], states, "a state")
        known = {
            k: number(f"constants[{k!r}]", v) for k, v in table("constants", constants).items()
        }
        limits = {k: interval(f"bounds[{k!r}]", v) for k, v in table("bounds", bounds).items()}
        guess = {k: number(f"guess[{k!r}]", v) for k, v in table("guess", guess).items()}
        description = Description(texts, inputs, known)
        unknown = [*description.parameters, *(k for k in states if k not in texts["initial"])]
        kind = "a parameter or an estimated initial state"
        check_known("bounds", limits, unknown, kind)
        check_known("guess", guess, [*unknown, *texts["constraints"]], kind)
        for name, (low, high) in limits.items():
            if name in guess and not low <= guess[name] <= high:
                raise ArgumentError(f"guess[{name!r}] is {guess[name]}, outside {low} to {high}")
        listed = None if parameters is None else name_list("parameters", parameters)
        description.check_spelling(listed, [*limits, *guess])
        self._set(**texts, inputs=inputs, constants=known, bounds=limits, guess=guess)
        self._set(parameters=description.parameters, system=description.system())

    @classmethod
    def from_matrices(
        cls,
        A: Any,
        B: Any,
        C: Any,
        D: Any = None,
        *,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        outputs: Sequence[str] | None = None,
        **settings: Any,
    ) -> Self:
        """dx/dt = A x + B u, y = C x + D u, where an entry is a number or text.

        The names default to x1, x2, ..., u and y. ``settings`` are those of `Equations`.

        >>> Equations.from_matrices(A=[["-1/tau"]], B=[["k/tau"]], C=[[1]]).states
        {'x1': '(-1/tau)*x1 + (k/tau)*u'}
        """
        A, C = _matrix("A", A, None, None), _matrix("C", C, None, None)
        order, ny = len(A), len(C)
        B = np.empty((order, 0)) if B is None else _matrix("B", B, order, None)
        nu = B.shape[1]
        A, C = _matrix("A", A, order, order), _matrix("C", C, ny, order)
        D = (
            np.zeros((ny, nu))
            if D is None or (np.isscalar(D) and D == 0)
            else _matrix("D", D, ny, nu)
        )
        rows = np.block([[A, B], [C, D]]).tolist()
        entries = [[text("a matrix entry", entry) for entry in row] for row in rows]
        taken = _names_in(entries) | set(table("terms", settings.get("terms")))
        x = _labels("states", states, order, "x", taken)
        u = _labels("inputs", inputs, nu, "u", taken)
        y = _labels("outputs", outputs, ny, "y", taken)
        sums = [
            " + ".join(f"({e})*{name}" for e, name in zip(row, x + u, strict=True) if e != "0.0")
            or "0"
            for row in entries
        ]
        rates = dict(zip(x, sums[:order], strict=True))
        return cls(rates, dict(zip(y, sums[order:], strict=True)), u, **settings)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        """Equations from a file whose keys are the arguments of `Equations` or `from_matrices`."""
        if Path(path).stat().st_size > LARGEST_TOML:
            raise LimitError(f"{path} is past the limit of 1 MiB for equations")
        try:
            fields = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (ValueError, RecursionError) as error:
            raise ReadError(f"{path} is not valid TOML: {error}") from None
        needed = ("A", "C") if "A" in fields else ("states", "outputs")
        allowed = [*inspect.signature(cls).parameters, *("ABCD" if "A" in fields else "")]
        try:
            check_known("the file", fields, allowed, "a known key")
            if not all(key in fields for key in needed):
                raise ArgumentError(f"the file needs the keys {needed[0]} and {needed[1]}")
            return cls.from_matrices(**({"B": None} | fields)) if "A" in fields else cls(**fields)
        except SysidentError as error:
            raise type(error)(f"{path}: {error}") from None

    @property
    def is_linear(self) -> bool:
        """Whether the equations are linear in the states and inputs, but for constant terms."""
        return self.system.is_linear

    @property
    def is_affine(self) -> bool:
        """Whether they are affine in the parameters."""
        return self.system.is_affine

    @property
    def is_rational(self) -> bool:
        """Whether they are ratios of polynomials."""
        return self.system.is_rational

    def limits(self, names: Sequence[str] | None = None) -> Array:
        """The lower and the upper bounds, (2, len(names)), by default of the parameters."""
        names = self.parameters if names is None else names
        pairs = [self.bounds.get(name, (-math.inf, math.inf)) for name in names]
        return np.array(pairs).reshape(-1, 2).T

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        fields = self.to_dict()
        if not changes.keys() <= {"bounds", "guess"}:
            fields["parameters"] = None
        return type(self)(**(fields | changes))

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "system"}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self.to_dict(),)

    def lines(self) -> list[str]:
        """The equations, one to a line."""
        forms = ("d{}/dt = {}", "{} = {}", "{} = {}", "constraint on {}: {}", "{}(0) = {}")
        return [
            form.format(name if name.isprintable() else repr(name), " ".join(source.split()))
            for part, form in zip(_PARTS, forms, strict=True)
            for name, source in getattr(self, part).items()
            if part != "outputs" or name != source
        ]

    def __repr__(self) -> str:
        return "\n  ".join([f"Equations in {', '.join(self.parameters)}", *self.lines()])


def check_equations(equations: object, call: str) -> None:
    """Refuse anything but `Equations`."""
    if not isinstance(equations, Equations):
        raise ArgumentError(f"equations is a {type(equations).__name__}; the call is {call}")


def _initial_values(initial: Any, states: Mapping[str, Any]) -> Any:
    if isinstance(initial, str) and initial in ("zero", "estimate"):
        return dict.fromkeys(states, 0.0) if initial == "zero" else {}
    if initial is None or isinstance(initial, Mapping):
        return initial
    values = np.array(initial, dtype=object)
    if values.ndim and values.size == len(states):
        return dict(zip(states, values.flat, strict=True))
    raise ArgumentError(
        f"initial is {initial!r:.100}; pass 'zero', 'estimate', a dict from states to values, "
        f"or a list of {len(states)} values"
    )


def _matrix(name: str, entries: Any, rows: int | None, columns: int | None) -> Any:
    matrix = np.array(entries, dtype=object)
    if matrix.ndim < 2:
        matrix = matrix.reshape((-1, 1) if rows == matrix.size else (1, -1))
    if matrix.shape != (rows or len(matrix), matrix.shape[1] if columns is None else columns):
        wanted = f"({rows or 'rows'}, {'columns' if columns is None else columns})"
        raise ArgumentError(f"{name} has shape {matrix.shape}; pass shape {wanted}")
    if max(matrix.shape) > MOST_NAMES["states"]:
        raise LimitError(f"{name} has shape {matrix.shape}; the limit is {MOST_NAMES['states']}")
    if any(isinstance(entry, list | tuple) for entry in matrix.flat):
        raise ArgumentError(f"the rows of {name} differ in length")
    return matrix


def _names_in(entries: list[list[str]]) -> set[str]:
    """Each entry must be a formula on its own, so that none can reach out of its brackets."""
    return {
        name
        for i, row in enumerate(entries)
        for j, entry in enumerate(row)
        for name in Formula(f"entry ({i + 1}, {j + 1}) of [[A, B], [C, D]]", entry).names
    }


def _labels(argument: str, given: Any, count: int, letter: str, taken: set[str]) -> list[str]:
    if given is not None:
        names = list(name_list(argument, given))
        if len(set(names)) != count or len(names) != count:
            raise ArgumentError(f"{argument} is {names}; the matrices need {count} distinct names")
        return names
    names = [letter] if count == 1 and letter != "x" else [f"{letter}{k + 1}" for k in range(count)]
    return _labels(argument, None, count, letter + "_", taken) if taken & set(names) else names
