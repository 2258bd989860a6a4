"""One plant of a fleet: the work that a worker is sent, and the name its result is kept under."""

import hashlib
import io
import os
import pickle
import re
import traceback
import warnings
from collections.abc import Callable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from sysident.data.record import Experiments
from sysident.errors import ArgumentError, IdentificationWarning, SysidentError
from sysident.files.logs import read
from sysident.files.table import check_size
from sysident.models.base import Model

Source = Experiments | str | os.PathLike[str]
Outcome = Model | Exception


class Job(NamedTuple):
    """A record or the path of a log, with how to read it and how to fit it."""

    source: Experiments | Path
    estimator: Callable[[Any], Model]
    reading: Mapping[str, Any]

    def file_name(self, recipe: bytes) -> str:
        """A name that changes with the data's content and with the `recipe`."""
        if not isinstance(self.source, Path):
            stem, content = "record", hashlib.sha256(_pickled(self.source))
        else:
            stem = re.sub(r"[^\w-]", "_", self.source.stem)[:40]
            check_size(str(self.source), self.source.stat().st_size)
            with self.source.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256")
        content.update(recipe)
        return f"{stem}-{content.hexdigest()[:16]}.json"


def recipe(estimator: Callable[[Any], Model], reading: Mapping[str, Any]) -> bytes:
    """What decides a result besides the data. These bytes are hashed, and never unpickled."""
    try:
        return _pickled((version("sysident"), estimator, sorted(reading.items())))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise ArgumentError(
            f"results are kept under the estimator's name and options, but {error}; pass a "
            "function defined at the top of a module"
        ) from None


def _pickled(value: object) -> bytes:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True  # so that equal values give equal bytes, whichever objects they share
    pickler.dump(value)
    return stream.getvalue()


def run(job: Job) -> Outcome:
    """The model, whose report holds the reader's notes too; or else the error."""
    with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
        try:
            if not isinstance(job.source, Path):
                return job.estimator(job.source)
            data = read(job.source, **job.reading)
            model = job.estimator(data)
            if not data.notes:
                return model
            notes = tuple(dict.fromkeys(data.notes + model.report.warnings))
            return model.replace(report=model.report.replace(warnings=notes))
        except Exception as error:  # one bad log must not stop the rest, whatever is wrong with it
            if not isinstance(error, SysidentError | OSError):
                error.add_note("".join(traceback.format_tb(error.__traceback__)))
            # A traceback would keep the log's arrays alive.
            error.__context__ = error.__cause__ = None
            return error.with_traceback(None)
