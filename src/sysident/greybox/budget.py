"""A limit on algebra whose cost cannot be foreseen."""

import math
import time
from typing import Any

_LARGEST_PRODUCT, _HIGHEST_DEGREE = 3_000_000, 150


class TooHardError(Exception):
    """The algebra does not apply, or is past its budget."""


class Budget:
    """FLINT cannot be interrupted, so each operation is charged, by its size, before it starts."""

    def __init__(self, seconds: float = math.inf, work: float = math.inf) -> None:
        self._deadline, self._work = time.monotonic() + seconds, work

    def charge(self, work: int) -> None:
        self._work -= work + 100
        if work > _LARGEST_PRODUCT or self._work < 0 or time.monotonic() > self._deadline:
            raise TooHardError

    def product(self, a: Any, b: Any) -> Any:
        """a·b, for polynomials."""
        self.charge(len(a) * len(b))
        if a.total_degree() + b.total_degree() > _HIGHEST_DEGREE:
            raise TooHardError
        return a * b
