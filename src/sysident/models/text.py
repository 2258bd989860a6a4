"""Numbers, polynomials and matrices as short, readable text."""

import numpy as np

from sysident.numerics.arrays import Array

_MOST_TERMS, _MOST_ROWS = 12, 8


def estimate_text(value: float, error: float | None = None) -> str:
    """A value, with its standard error if that is known."""
    known = error is not None and np.isfinite(error) and error > 0 and np.isfinite(value)
    return f"{value:.4g}" + (f" ± {error:.2g}" if known else "")


def horizon_text(steps: int | None) -> str:
    """A prediction horizon in words."""
    return "simulation" if steps is None else f"{steps}-step prediction"


def polynomial_text(values: Array, errors: Array | None = None, *, variable: str = "q") -> str:
    """A polynomial in ascending powers of 1/q, or in descending powers of s."""
    terms = []
    for index in np.flatnonzero(values):
        power = -index if variable == "q" else len(values) - 1 - index
        error = errors[index] if errors is not None and index < len(errors) else None
        size = estimate_text(abs(values[index]), error)
        size = f"({size})" if "±" in size else size
        symbol = {0: "", 1: f" {variable}"}.get(int(power), f" {variable}^{power}")
        terms.append(f"{'-' if values[index] < 0 else '+'} {size}{symbol}")
    if len(terms) > _MOST_TERMS:
        terms[4:-1] = [f"+ ... ({len(terms) - 5} more terms)"]
    text = " ".join(terms) or "+ 0"
    return text[2:] if text[0] == "+" else "-" + text[2:]


def matrix_lines(name: str, matrix: Array) -> list[str]:
    """A small matrix in aligned rows; a large one by its shape."""
    if max(matrix.shape) > _MOST_ROWS or matrix.size == 0:
        return [f"{name}: {matrix.shape[0]} by {matrix.shape[1]}"]
    rows = [" ".join(f"{value:10.4g}" for value in row) for row in matrix]
    return [f"{name} = [{rows[0]} ]", *(f"{' ' * len(name)}   [{row} ]" for row in rows[1:])]
