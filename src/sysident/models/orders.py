"""`Orders`: which coefficients of a polynomial model are free."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, LimitError
from sysident.models.polynomial_form import Coefficients
from sysident.numerics.arrays import Array, Indices, Mask

LONGEST_LAG = 5000


class Orders(NamedTuple):
    """``na`` is (ny, ny); ``nb``, ``nf`` and ``nk`` are (ny, nu); ``nc`` and ``nd`` are (ny,).

    ``nb`` counts the coefficients from lag ``nk``. The others are degrees.
    """

    na: Indices
    nb: Indices
    nc: Indices
    nd: Indices
    nf: Indices
    nk: Indices

    @property
    def history(self) -> int:
        """The longest lag in A or B."""
        return int(max(self.na.max(), ((self.nk + self.nb - 1) * (self.nb > 0)).max(initial=0)))

    def masks(self) -> list[Mask]:
        """For A, B, C, D and F in turn, True at the free coefficients."""
        masks = []
        for name, count in zip("ABCDF", self[:5], strict=True):
            first = (self.nk if name == "B" else np.ones_like(count))[..., None]
            stop = first + count[..., None]
            lags = np.arange(max(int(stop.max(initial=1)), 1))
            masks.append((lags >= first) & (lags < stop))
        return masks

    def gather(self, coefficients: Coefficients) -> Array:
        """The free coefficients as one vector."""
        pairs = zip(coefficients, self.masks(), strict=True)
        return np.concatenate([values[np.nonzero(mask)] for values, mask in pairs])

    def scatter(self, vector: Array, *, monic: bool = True) -> Coefficients:
        """The inverse of `gather`."""
        arrays, start = [], 0
        for name, mask in zip("ABCDF", self.masks(), strict=True):
            values, stop = np.zeros(mask.shape), start + int(mask.sum())
            values[mask], start = vector[start:stop], stop
            if monic and name != "B":
                values[..., 0] = np.eye(len(values)) if name == "A" else 1.0
            arrays.append(values)
        return Coefficients(*arrays)

    @property
    def free(self) -> int:
        """The number of free coefficients."""
        return int(sum(order.sum() for order in (self.na, self.nb, self.nc, self.nd, self.nf)))

    def owners(self) -> Indices:
        """The output to whose equation each free coefficient belongs."""
        counts = np.concatenate([count.reshape(len(count), -1).sum(axis=1) for count in self[:5]])
        return np.tile(np.arange(len(self.na)), 5).repeat(counts)

    def names(self) -> list[str]:
        """A name for each free coefficient, with its lag."""
        single = self.na.size == 1 and self.nb.size <= 1
        return [
            f"{name}{index[-1]}" + ("" if single else str(index[:-1]).replace(" ", ""))
            for name, mask in zip("abcdf", self.masks(), strict=True)
            for index in np.argwhere(mask).tolist()
        ]


def checked_orders(
    ny: int,
    nu: int,
    *,
    na: ArrayLike = 0,
    nb: ArrayLike = 0,
    nc: ArrayLike = 0,
    nd: ArrayLike = 0,
    nf: ArrayLike = 0,
    nk: ArrayLike = 1,
) -> Orders:
    """A user's orders, with a single number standing for every channel."""
    given = {"na": na, "nb": nb, "nc": nc, "nd": nd, "nf": nf, "nk": nk}
    arrays = {}
    for name, value in given.items():
        shape = {"na": (ny, ny), "nc": (ny,), "nd": (ny,)}.get(name, (ny, nu))
        try:
            array = np.asarray(value)
        except ValueError:
            array = np.asarray(None)
        whole = array.dtype.kind in "iu" or (
            array.dtype.kind == "f" and (array == array.round()).all()
        )
        if not whole or (array < 0).any():
            raise ArgumentError(f"{name} is {value!r}; pass whole numbers of at least 0")
        if (array > LONGEST_LAG).any():
            raise LimitError(
                f"{name} is {value!r}, past the limit of {LONGEST_LAG:,}; resample the data"
            )
        by_input = name in ("nb", "nf", "nk") and array.shape == (nu,)
        if array.size != 1 and array.shape != shape and not by_input:
            raise ArgumentError(
                f"{name} has shape {array.shape} but the data has {ny} output{'s' * (ny != 1)} and "
                f"{nu} input{'s' * (nu != 1)}; pass one number or shape {shape}"
            )
        arrays[name] = np.full(shape, array.item() if array.size == 1 else array, dtype=np.int64)
    arrays["nf"] *= arrays["nb"] > 0
    return Orders(**arrays)
