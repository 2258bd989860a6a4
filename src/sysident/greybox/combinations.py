"""Name the products and sums of parameters that stay the same along every blind direction."""

from collections.abc import Sequence
from fractions import Fraction
from math import lcm

Row = Sequence[Fraction | None]
LARGEST_COEFFICIENT = 12


def _whole(row: Row) -> list[int] | None:
    """A row of two or more small fractions, as whole numbers; None for any other row."""
    known = [entry for entry in row if entry is not None]
    if len(known) < len(row) or sum(map(bool, known)) < 2:
        return None
    common = lcm(*(entry.denominator for entry in known))
    whole = [int(entry * common) for entry in known]
    return whole if max(map(abs, whole)) <= LARGEST_COEFFICIENT else None


def product_text(row: Row, names: Sequence[str]) -> str | None:
    """Exponents as text such as D/R**2."""
    if (powers := _whole(row)) is None:
        return None
    above, below = (
        [
            name if abs(power) == 1 else f"{name}**{abs(power)}"
            for name, power in zip(names, powers, strict=True)
            if power * side > 0
        ]
        for side in (1, -1)
    )
    divisor = "*".join(below) if len(below) < 2 else f"({'*'.join(below)})"
    return "*".join(above) + (f"/{divisor}" if below else "")


def sum_text(row: Row, names: Sequence[str]) -> str | None:
    """Coefficients as text such as a - 2*b."""
    if (weights := _whole(row)) is None:
        return None
    terms = [
        f"{'+' if weight > 0 else '-'} {f'{abs(weight)}*' * (abs(weight) > 1)}{name}"
        for name, weight in zip(names, weights, strict=True)
        if weight
    ]
    return " ".join(terms).removeprefix("+ ")


def unidentifiable_message(names: Sequence[str], combinations: Sequence[str], count: int) -> str:
    """What to tell the user, where the parameters form ``count`` identifiable combinations."""
    listed = ", ".join(names)
    if not count:
        return f"{listed} cannot be identified"
    text = f"{listed} cannot be identified separately"
    if len(combinations) >= count:
        return (
            f"{text}: only {', '.join(combinations)} {'is' if count == 1 else 'are'} identifiable"
        )
    among = f", among them {', '.join(combinations)}" if combinations else ""
    return f"{text}: only {count} combination{' is' if count == 1 else 's are'} identifiable{among}"
