"""The saved model that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sysident as si

ModelFile = Annotated[
    Path, Argument(help="A model saved by `sysident fit --save`.", metavar="MODEL")
]
Initial = Annotated[str, Option(help="The initial state: rest, steady or estimate.")]


def load_model(path: Path) -> "si.Model":
    """The model in a file, which may hold anything that can be saved."""
    model = si.load(path)
    if not isinstance(model, si.Model):
        raise si.ArgumentError(f"{path} holds a {type(model).__name__}, not a model")
    return model
