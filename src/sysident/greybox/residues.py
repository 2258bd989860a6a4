"""Arithmetic modulo a large prime, where a test for zero is exact and has no scale."""

import hashlib
from collections.abc import Sequence
from fractions import Fraction

from sysident.greybox.expression import Node, evaluate

PRIME = 2**61 - 1


def generic(*key: object) -> int:
    """A residue that is as good as random, and always the same for the same key."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:12]) % PRIME


def fraction(value: float) -> Fraction:
    """The fraction that a user meant: 1/3 for 0.333..., and 1/10 for 0.1."""
    simple = Fraction(value).limit_denominator(10_000)
    return simple if float(simple) == value else Fraction(repr(value))


def quotient(numerator: int, denominator: int) -> int:
    """numerator/denominator as a residue."""
    if denominator % PRIME == 0:
        raise ZeroDivisionError("it divides by zero")
    return numerator * pow(denominator, -1, PRIME) % PRIME


def residue(value: float) -> int:
    """A number as a residue."""
    return quotient(*fraction(value).as_integer_ratio())


def generic_values(roots: Sequence[Node]) -> list[int]:
    """The roots at a random point. Zero means zero everywhere, but for a chance of about 1e-16."""

    def rule(node: Node, values: list[int]) -> int:
        match node.operation:
            case "constant":
                return residue(node.value)
            case "add":
                return (values[0] + values[1]) % PRIME
            case "multiply":
                return values[0] * values[1] % PRIME
            case "divide":
                return quotient(*values)
        return generic(node.operation, node.value, values)

    return evaluate(roots, rule)
