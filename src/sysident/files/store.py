"""Save and load as versioned JSON. Nothing in a file is ever executed."""

import contextlib
import importlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from sysident.errors import ArgumentError, LimitError, ReadError, SysidentError
from sysident.saveable import Saveable

FORMAT = 1
LARGEST_FILE = 2**30
_DTYPES = {"f": "float64", "i": "int64", "u": "int64", "b": "bool", "c": "complex128"}


def save(value: Saveable, path: str | os.PathLike[str]) -> None:
    """Write a model, record, estimator or controller to a file, all or nothing."""
    if not isinstance(value, Saveable):
        raise ArgumentError(
            f"a {type(value).__name__} cannot be saved; the call is save(model, path)"
        )
    text = json.dumps({"sysident": FORMAT, "content": _encode(value)}, allow_nan=False)
    if len(text) > LARGEST_FILE:
        raise LimitError("the saved file would be past the limit of 1 GiB")
    with replacing(path) as stream:
        stream.write(text + "\n")


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote."""
    size = Path(path).stat().st_size
    if size > LARGEST_FILE + 1:
        raise LimitError(f"{path} is past the limit of 1 GiB for a saved file")
    try:
        document = json.loads(Path(path).read_bytes())
        version = document["sysident"]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ReadError(
            f"{path} is not a file saved by sysident, or is cut short: {error}"
        ) from None
    if version != FORMAT:
        raise ReadError(
            f"{path} has format {version!r:.40}; this release reads {FORMAT}, so upgrade it"
        )
    try:
        value = _decode(document["content"], size)
        str(value)  # a field of the wrong type should fail here, and not at its first use
    except LimitError:
        raise
    except Exception as error:  # a damaged field can fail in any constructor, in any way
        cause = error if isinstance(error, SysidentError) else repr(error)
        raise ReadError(f"{path} is damaged: {cause}") from error
    if not isinstance(value, Saveable):
        raise ReadError(f"{path} is damaged: it holds no model")
    return value


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 stream whose text replaces the file only once it is whole."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot write {path}: it is a folder or a device, not a file")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8", newline="") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(value: Any) -> Any:
    """Tagged values have a key that starts with "$". JSON has no NaN, so that becomes text."""
    if isinstance(value, Saveable):
        return {"$kind": value.kind} | {k: _encode(v) for k, v in value.to_dict().items()}
    if isinstance(value, np.ndarray) and value.dtype.kind in _DTYPES:
        dtype = _DTYPES[value.dtype.kind]
        flat = np.ascontiguousarray(value, dtype=dtype).ravel()
        flat = flat.view(np.float64) if dtype == "complex128" else flat
        entries = flat.tolist()
        for index in np.flatnonzero(~np.isfinite(flat)):
            entries[index] = str(entries[index])
        return {"$array": dtype, "shape": list(value.shape), "values": entries}
    if isinstance(value, np.generic):
        return _encode(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, complex):
        return {"$complex": _encode([value.real, value.imag])}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        entries = {key: _encode(entry) for key, entry in value.items()}
        # Keys may be users' names, which must never pass for tags.
        return {"$dict": entries} if any(key.startswith("$") for key in entries) else entries
    if isinstance(value, list | tuple):
        return [_encode(entry) for entry in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ArgumentError(f"a {type(value).__name__} inside this object cannot be saved")


def _decode(value: Any, size: int) -> Any:
    """``size`` is the file's, which no axis can pass, even that of an array with no entries."""
    if isinstance(value, list):
        return [_decode(entry, size) for entry in value]
    if not isinstance(value, dict):
        return value
    if "$kind" in value:
        return _saveable_class(value.pop("$kind")).from_dict(_decode(value, size))
    if "$array" in value:
        if max(value["shape"], default=0) > size:
            raise ReadError(f"an array's shape {value['shape']} is larger than the file")
        dtype = {name: name for name in _DTYPES.values()}[value["$array"]]
        flat = np.array(value["values"], dtype="float64" if dtype == "complex128" else dtype)
        return flat.view(dtype).reshape(value["shape"])
    if "$complex" in value:
        return complex(*_decode(value["$complex"], size))
    if "$float" in value:
        return float(value["$float"])
    return {key: _decode(entry, size) for key, entry in value.get("$dict", value).items()}


def _saveable_class(kind: str) -> type[Saveable]:
    """The class at a public name, such as "recursive.RLS"."""
    found: Any = importlib.import_module("sysident")
    for name in kind.split("."):
        found = getattr(found, name) if name in getattr(found, "__all__", ()) else None
    if not (isinstance(found, type) and issubclass(found, Saveable)):
        raise ReadError(f"this release does not know the kind {kind!r}")
    return found
