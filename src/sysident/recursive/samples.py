"""What every recursive estimator shares: reading a sample, the result of a run, and saving."""

import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from sysident.errors import ArgumentError
from sysident.numerics.arrays import Array, dense
from sysident.saveable import Saveable

FLOAT = np.dtype(np.float64)


class Run(NamedTuple):
    """Each sample's error from before its update, NaN where it was skipped; and on request the
    estimate after each sample, (N, parameters).
    """

    errors: Array
    thetas: Array | None = None


def sample_array(name: str, value: Any) -> Array:
    """Samples as a C-ordered float array. Entries that are not finite stay, to be skipped."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiub":
        raise ArgumentError(f"{name} must hold real numbers only, with NaN for a missing one")
    return array if array.dtype is FLOAT and array.flags.carray else dense(array)


class Resumable(Saveable):
    """Saved as its constructor's arguments and the attributes that ``_MEMORY`` lists."""

    _MEMORY: ClassVar[tuple[str, ...]] = ()

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        memory = {name: copy.deepcopy(getattr(self, name)) for name in self._MEMORY}
        return {"settings": self._settings(), "memory": memory}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        resumed = cls(**fields["settings"])
        resumed.resume(fields["memory"])
        return resumed

    def resume(self, memory: dict[str, Any]) -> None:
        """Take over the ``memory`` in `to_dict` of an object with the same settings."""
        for name in self._MEMORY:
            fresh, saved = getattr(self, name), memory[name]
            if isinstance(fresh, np.ndarray):
                # In place, so that views stay valid and compiled code never sees a wrong shape.
                fresh[...] = np.reshape(saved, fresh.shape)
            elif not isinstance(saved, int | float if isinstance(fresh, float) else type(fresh)):
                raise ArgumentError(f"{name} is {saved!r}; it needs a {type(fresh).__name__}")
            else:
                setattr(self, name, saved)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying attribute by attribute would cut views loose from their arrays.
        return self.from_dict, (self.to_dict(),)
