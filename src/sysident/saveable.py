"""What an object must do for `sysident.save` and `sysident.load` to handle it."""

from typing import Any, ClassVar, Self


class Saveable:
    """An object that turns itself into and out of a plain dict.

    A subclass names its place in the public API, which is how a file refers to it::

        class RLS(Saveable, kind="recursive.RLS"): ...

    The dict may hold None, numbers, text, NumPy arrays, other saveable objects, and lists and
    text-keyed dicts of these. Tuples come back as lists.
    """

    __slots__ = ()
    kind: ClassVar[str]

    def __init_subclass__(cls, *, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls.kind = kind

    def to_dict(self) -> dict[str, Any]:
        """Everything needed to rebuild this object."""
        raise NotImplementedError

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. By default the fields are the constructor's arguments."""
        return cls(**fields)
