"""The files that several commands load and save."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sysident as si

ModelFile = Annotated[
    Path, Argument(help="A model saved by `sysident fit --save`.", metavar="MODEL")
]
Initial = Annotated[str, Option(help="The initial state: rest, steady or estimate.")]


def load_model(path: Path) -> si.Model:
    """The model in a file, which may hold anything that can be saved."""
    model = si.load(path)
    if not isinstance(model, si.Model):
        raise si.ArgumentError(f"{path} holds a {type(model).__name__}, not a model")
    return model


def check_targets(targets: list[Path | None], sources: list[Path | None]) -> None:
    """Refuse, before the work starts, a file that cannot be written or would replace another."""
    taken = {path.resolve() for path in sources if path is not None}
    for target in filter(None, targets):
        if target.resolve() in taken:
            raise si.ArgumentError(
                f"{target} is given twice, and would be overwritten; choose another name"
            )
        if target.is_dir() or not target.resolve().parent.is_dir():
            raise si.ArgumentError(
                f"cannot write {target}: it is a folder, or its folder does not exist"
            )
        taken.add(target.resolve())
