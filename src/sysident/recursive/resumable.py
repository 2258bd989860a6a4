"""`Resumable`: saving and copying an estimator or controller that changes as it runs."""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from sysident.errors import ArgumentError
from sysident.saveable import Saveable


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

    def copy(self) -> Self:
        """An independent object in the same state."""
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copying attribute by attribute would cut views loose from their arrays.
        return self.from_dict, (self.to_dict(),)
