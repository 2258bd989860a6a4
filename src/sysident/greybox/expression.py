"""Expressions as a graph in which equal sub-expressions are one node, and their derivatives.

Nothing here recurses or simplifies beyond constants, so the work is linear in a graph's size.
"""

import operator
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

TINY = 1e-300
RATIONAL = ("constant", "variable", "add", "multiply", "divide")
_HIGHEST_EXPANDED_POWER = 64

# What each operation means on numbers and arrays.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "divide": np.divide,
    "power": lambda a, b: np.where(a > 0, np.abs(a) ** b, 0.0),
    "pick": lambda test, a, b: np.where(test > 0, a, b),
    "positive": lambda a: np.maximum(a, TINY),
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "sign": np.sign,
}


class Node:
    """An operation on other nodes. Bit i of ``mask`` is set if it depends on variable i."""

    __slots__ = ("__weakref__", "arguments", "mask", "operation", "value")

    def __init__(self, operation: str, arguments: tuple[Node, ...], value: float) -> None:
        self.operation, self.arguments, self.value = operation, arguments, value
        self.mask: int = 1 << int(value) if operation == "variable" else 0
        for argument in arguments:
            self.mask |= argument.mask

    def __add__(self, other: Node) -> Node:
        return other if self is ZERO else self if other is ZERO else apply("add", self, other)

    def __neg__(self) -> Node:
        return constant(-1.0) * self

    def __sub__(self, other: Node) -> Node:
        return ZERO if self is other else self + -other

    def __mul__(self, other: Node) -> Node:
        if self is ZERO or other is ZERO:
            return ZERO
        return other if self is ONE else self if other is ONE else apply("multiply", self, other)

    def __truediv__(self, other: Node) -> Node:
        if other is ZERO:
            raise ZeroDivisionError("it divides by zero")
        return self if self is ZERO or other is ONE else apply("divide", self, other)

    def __pow__(self, other: Node) -> Node:
        if other.mask or not other.value.is_integer():
            if not self.mask and self.value < 0:
                raise ArithmeticError("it takes a root of a negative number")
            return apply("power", self, other)
        if abs(other.value) > _HIGHEST_EXPANDED_POWER and self.mask:
            raise ArithmeticError(f"a whole exponent is past {_HIGHEST_EXPANDED_POWER}")
        result = ONE
        for bit in f"{abs(int(other.value)):b}":
            result = result * result * (self if bit == "1" else ONE)
        return result if other.value >= 0 else ONE / result


_NODES: weakref.WeakValueDictionary[Any, Node] = weakref.WeakValueDictionary()


def _shared(operation: str, arguments: tuple[Node, ...], value: float = 0.0) -> Node:
    return _NODES.setdefault((operation, arguments, value), Node(operation, arguments, value))


def constant(value: float) -> Node:
    """A finite number."""
    if not np.isfinite(value):
        raise ArithmeticError(f"a part of it is {value}")
    return _shared("constant", (), float(value))


def variable(index: int) -> Node:
    """The variable at a place in the vector of all variables."""
    return _shared("variable", (), index)


ZERO, ONE = constant(0.0), constant(1.0)


def apply(operation: str, *arguments: Node) -> Node:
    """An operation of `OPERATIONS`, worked out at once if its arguments are numbers."""
    if operation == "pick" and (arguments[1] is arguments[2] or not arguments[0].mask):
        return arguments[1] if arguments[0].value > 0 else arguments[2]
    if any(argument.mask for argument in arguments):
        return _shared(operation, arguments)
    with np.errstate(all="ignore"):
        return constant(float(OPERATIONS[operation](*(np.float64(a.value) for a in arguments))))


def mask_of(nodes: Iterable[Node]) -> int:
    """The variables on which any of the nodes depends."""
    mask = 0
    for node in nodes:
        mask |= node.mask
    return mask


def ordered(roots: Iterable[Node], enter: Callable[[Node], object] | None = None) -> list[Node]:
    """Every node under the roots, after its arguments; but not below those that fail ``enter``."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, opened = stack.pop()
        if node in done:
            continue
        if opened or (enter is not None and not enter(node)):
            done[node] = None
        else:
            stack.append((node, True))
            stack.extend((argument, False) for argument in node.arguments)
    return list(done)


def evaluate[Value](
    roots: Sequence[Node],
    rule: Callable[[Node, list[Value]], Value],
    enter: Callable[[Node], object] | None = None,
) -> list[Value]:
    """The roots' values in any algebra: ``rule`` gives a node's from those of its arguments.

    A node that fails ``enter`` is a leaf, and gets no arguments.
    """
    values: dict[Node, Value] = {}
    for node in ordered(roots, enter):
        entered = enter is None or enter(node)
        values[node] = rule(node, [values[a] for a in node.arguments] if entered else [])
    return [values[root] for root in roots]


def numbers(roots: Sequence[Node], variables: Any) -> list[Any]:
    """The roots' values, where ``variables[i]`` is the number or array for variable i."""

    def rule(node: Node, arguments: list[Any]) -> Any:
        if arguments:
            return OPERATIONS[node.operation](*arguments)
        return variables[int(node.value)] if node.mask else node.value

    with np.errstate(all="ignore"):
        return evaluate(roots, rule)


_ARITHMETIC = {"add": operator.add, "multiply": operator.mul, "divide": operator.truediv}


def substitute(roots: Sequence[Node], changes: Mapping[Node, Node]) -> list[Node]:
    """The roots with some variables replaced."""
    changed = mask_of(changes)

    def rule(node: Node, arguments: list[Node]) -> Node:
        if not arguments:
            return changes.get(node, node)
        if node.operation in _ARITHMETIC:
            return _ARITHMETIC[node.operation](*arguments)  # type: ignore[no-any-return]
        return apply(node.operation, *arguments)

    return evaluate(roots, rule, lambda node: node.mask & changed)


def derivative(roots: Sequence[Node], by: Node) -> list[Node]:
    """The partial derivative of each root with respect to a variable."""

    def rule(node: Node, slopes: list[Node]) -> Node:
        return _chain_rule(node, slopes) if slopes else ONE if node is by else ZERO

    return evaluate(roots, rule, lambda node: node.mask & by.mask)


def _chain_rule(node: Node, slopes: list[Node]) -> Node:
    a, b, slope = node.arguments[0], node.arguments[-1], slopes[0]
    match node.operation:
        case "add":
            return slope + slopes[1]
        case "multiply":
            return slope * b + a * slopes[1]
        case "divide":
            return (slope - node * slopes[1]) / b
        case "power":  # which is zero, with zero slope, where its base is not positive
            base = apply("positive", a)
            return node / base * b * slope + node * apply("log", base) * slopes[1]
        case "pick":
            return apply("pick", a, slopes[1], slopes[2])
        case "exp":
            return node * slope
        case "log":
            return slope / a
        case "tanh":
            return (ONE - node * node) * slope
        case "sin":
            return apply("cos", a) * slope
        case "cos":
            return -apply("sin", a) * slope
        case "positive":
            return slope
    return ZERO  # sign


def is_affine(roots: Sequence[Node], mask: int) -> bool:
    """Whether every root is affine in the variables of ``mask``, jointly."""

    def degree(node: Node, degrees: list[int]) -> int:
        if not degrees:
            return int(bool(node.mask & mask))
        if node.operation == "add" or (node.operation == "divide" and not degrees[1]):
            return max(degrees)
        return min(sum(degrees), 2) if node.operation == "multiply" else 2

    return max(evaluate(roots, degree, lambda node: node.mask & mask), default=0) <= 1
