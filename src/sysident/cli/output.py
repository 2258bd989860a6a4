"""Write to the terminal, to JSON and to CSV, so that users' text stays text."""

import json
import math
import re
import sys
from typing import Any

import numpy as np

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that it cannot drive a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str, *, error: bool = False) -> None:
    """Print a message, on standard error if ``error``."""
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


def plain(value: Any) -> Any:
    """Nested lists and dicts of plain numbers, with None for one that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def say_json(value: Any) -> None:
    """Print a value as one line of strict JSON."""
    print(json.dumps(plain(value), allow_nan=False), flush=True)


def csv_text(name: str) -> str:
    """A cell that a spreadsheet will not run as a formula."""
    return printable("'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name)
