"""Forward selection and backward elimination of regressors, on their Gram matrix."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Indices

_DEPENDENT = 1e-11  # a candidate with less than this share of its energy left adds nothing new
_EXACT = 1e-13  # nor does any, once this share of the target is left
_PATIENCE = 10  # terms that help only together are found by looking this far past the best


class Selection:
    """An orthogonal least-squares fit that grows one candidate at a time.

    ``gram`` is that of the candidates, ``cross`` their products with the target, and ``energy``
    the target's square. The score is the extended BIC: N ln(residual) + k ln N, plus twice the
    logarithm of the number of ways to choose as many terms of each of the ``degrees``.
    """

    def __init__(
        self, gram: Array, cross: Array, energy: float, rows: int, degrees: Indices
    ) -> None:
        self._gram, self._cross, self._energy = gram, cross, energy
        self._rows, self._degrees, self._rivals = rows, degrees, np.bincount(degrees)

    def _prices(self, chosen: Sequence[int] | Indices, *, leaving: bool = False) -> Array:
        """For each degree, what one more term adds to the score; or what the last one added."""
        taken = np.bincount(self._degrees[list(chosen)], minlength=len(self._rivals)) - leaving
        ways = (self._rivals - taken) / np.maximum(taken + 1, 1)
        return np.asarray(math.log(self._rows) + 2 * np.log(np.maximum(ways, 1.0)))

    def forward(
        self, start: list[int], allowed: int, most: int, *, fill: bool = False
    ) -> list[int]:
        """Extend ``start`` from the first ``allowed`` candidates, to at most ``most`` terms.

        With ``fill`` it stops only there, or when the fit is exact.
        """
        gram, degrees = self._gram[:allowed, :allowed], self._degrees[:allowed]
        left, cross, residual = np.diag(gram).copy(), self._cross[:allowed].copy(), self._energy
        least, floor = _DEPENDENT * left, _EXACT * self._energy
        factor = np.empty((min(most, allowed), allowed))
        chosen: list[int] = []
        score, best, best_count = 0.0, 0.0, 0
        for k in range(len(factor)):
            prices = self._prices(chosen)[degrees]
            if k < len(start):
                new = start[k]
            else:
                gains = np.where(left > least, cross**2 / np.maximum(left, least + 1e-300), 0.0)
                after = np.maximum(residual - gains, 0.0) + floor
                new = int(
                    np.argmin(np.where(gains > 0, self._rows * np.log(after) + prices, np.inf))
                )
                if not gains[new] > floor or (k >= best_count + _PATIENCE and not fill):
                    break
            pivot = math.sqrt(max(left[new], least[new]))
            factor[k] = row = (gram[new] - factor[:k, new] @ factor[:k]) / pivot
            share, before = cross[new] / pivot, residual
            left -= row**2
            cross -= share * row
            left[new], residual = 0.0, max(residual - share**2, 0.0)
            chosen.append(new)
            score += self._rows * math.log((residual + floor) / (before + floor)) + prices[new]
            if score < best or k < len(start) or fill:
                best, best_count = score, k + 1
        return chosen[:best_count]

    def backward(self, chosen: list[int], protected: int, most: int | None = None) -> list[int]:
        """Drop the terms, after the ``protected`` first, that no longer earn their price.

        With ``most``, drop the least useful until that many are left instead.
        """
        if len(chosen) <= protected:
            return chosen
        gram = self._gram[np.ix_(chosen, chosen)]
        factor = lapack.dpotrf(gram + np.diag(1e-15 * np.diag(gram)))[0]
        root, kept = np.triu(lapack.dtrtri(factor)[0]), np.array(chosen)
        shares = root.T @ self._cross[chosen]
        residual = max(self._energy - shares @ shares, 0.0) + _EXACT * self._energy
        inverse, theta = root @ root.T, root @ shares
        while len(kept) > protected:
            losses = theta**2 / np.abs(np.diag(inverse))
            prices = self._prices(kept, leaving=True)[self._degrees[kept]]
            worth = self._rows * np.log1p(losses / residual) - prices
            k = protected + int(np.argmin(worth[protected:]))
            if not (worth[k] < 0 if most is None else len(kept) > most):
                break
            column, others = inverse[k] / inverse[k, k], np.arange(len(kept)) != k
            theta, residual = (theta - column * theta[k])[others], residual + losses[k]
            inverse, kept = (
                (inverse - np.outer(column, inverse[k]))[others][:, others],
                kept[others],
            )
        return list(kept.tolist())

    def stepwise(self, start: list[int], allowed: int, most: int, protected: int) -> list[int]:
        """Alternate the two until the set repeats."""
        chosen = start
        for _ in range(5):
            chosen, before = self.backward(self.forward(chosen, allowed, most), protected), chosen
            if set(chosen) == set(before):
                break
        return chosen
