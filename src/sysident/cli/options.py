"""The options that say how to read a log, shared by every subcommand."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, Self

from typer import Option

import sysident as si

AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def _option(flag: str, text: str) -> Any:
    return Option(flag, help=text, show_default=False)


def _name_or_position(text: str) -> str | int:
    return int(text[1:]) - 1 if re.fullmatch(r"#[1-9]\d{0,8}", text) else text


def _line_span(text: str) -> range:
    match = re.fullmatch(r"([1-9]\d{0,11})(-(\d{1,12})?)?", text.strip())
    if match is None or (match[3] and int(match[3]) < int(match[1])):
        raise si.ArgumentError(f"--skip-lines has {text!r}; pass lines such as 2,40-55 or 900-")
    return range(int(match[1]), int(match[3] or (10**12 if match[2] else match[1])) + 1)


@dataclass(frozen=True)
class LogOptions:
    """Which columns to take from a log, and how to read them."""

    inputs: Annotated[
        list[str] | None,
        _option("--input", "An input column: a name, or '#1' for the first. Repeatable."),
    ] = None
    outputs: Annotated[list[str] | None, _option("--output", "An output column. Repeatable.")] = (
        None
    )
    time: Annotated[
        list[str] | None, _option("--time", "The time column; twice for a date and a time.")
    ] = None
    dt: Annotated[float | None, _option("--dt", "The sample time.")] = None
    time_unit: Annotated[
        str | None, _option("--time-unit", "The unit of the times, such as s or min.")
    ] = None
    reference: Annotated[
        list[str] | None, _option("--reference", "A set-point column. Repeatable.")
    ] = None
    hold: Annotated[
        str | None, _option("--hold", "How inputs move between samples: zero or first.")
    ] = None
    on_change: Annotated[
        bool | None, _option("--on-change", "Inputs keep their value through blanks and gaps.")
    ] = None
    missing: Annotated[
        list[str] | None, _option("--missing", "A value that means missing. Repeatable.")
    ] = None
    separator: Annotated[str | None, _option("--separator", "The character between columns.")] = (
        None
    )
    decimal: Annotated[str | None, _option("--decimal", "The decimal mark: '.' or ','.")] = None
    date_format: Annotated[
        str | None, _option("--date-format", "The dates' layout, such as %d/%m/%Y %H:%M.")
    ] = None
    encoding: Annotated[str | None, _option("--encoding", "The text encoding.")] = None
    sheet: Annotated[str | None, _option("--sheet", "A workbook's sheet: a name, or '#1'.")] = None
    torn: Annotated[
        str | None, _option("--torn", "What to do with a torn row: refuse or missing.")
    ] = None
    skip_lines: Annotated[
        str | None, _option("--skip-lines", "Lines to leave out, such as 2,40-55 or 900-.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The options that were given, as `sysident.read` takes them."""
        given = {name: value for name, value in vars(self).items() if value not in (None, [])}
        for name in given.keys() & {"inputs", "outputs", "time", "reference"}:
            given[name] = [_name_or_position(text) for text in given[name]]
        if self.sheet is not None:
            given["sheet"] = _name_or_position(self.sheet)
        if self.skip_lines is not None:
            given["skip_lines"] = [_line_span(text) for text in self.skip_lines.split(",")]
        return given

    def read(self, path: Path, **changes: Any) -> si.Data:
        """One log."""
        try:
            return si.read(path, **self.arguments() | changes)
        except (si.ReadError, si.LimitError) as error:
            raise type(error)(as_flags(str(error))) from None

    def for_model(self, model: si.Model) -> Self:
        """With the model's own channel names and sample time wherever none were given."""
        dt = self.dt or (
            None if self.time else model.sample_time() if model.dt or model.report else None
        )
        return replace(
            self,
            inputs=self.inputs or list(model.inputs),
            outputs=self.outputs or list(model.outputs),
            dt=dt,
            time_unit=self.time_unit or (None if self.time or self.dt else model.time_unit),
        )


def as_flags(message: str) -> str:
    """A message of the reader, with "skip_lines=" spelt "--skip-lines" and so on."""
    names = "|".join(field.name for field in fields(LogOptions))

    def flag(match: re.Match[str]) -> str:
        name = {"inputs": "input", "outputs": "output"}.get(match[1], match[1])
        return f"--{name.replace('_', '-')}{' ' if match[2] else ''}"

    return re.sub(rf"(?<= )({names})=(?=(['\d-])?)", flag, message)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of `LogOptions` as options, passed on as the argument ``log_options``."""
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "log_options"]
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [
        inspect.Parameter(f.name, keyword, default=None, annotation=f.type)
        for f in fields(LogOptions)
    ]
    parameters = [*shared, *(parameter.replace(kind=keyword) for parameter in own)]

    @functools.wraps(command)
    def wrapper(**values: Any) -> None:
        options = LogOptions(**{parameter.name: values.pop(parameter.name) for parameter in shared})
        command(log_options=options, **values)

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper
