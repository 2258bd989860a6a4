"""`sysident fleet`: one model for each of many logs."""

import contextlib
import csv
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Exit, Option

import sysident as si
from sysident.cli.options import AsJson, LogOptions, as_flags, with_log_options
from sysident.cli.output import csv_text, say, say_json

if TYPE_CHECKING:
    from sysident.fleet.many import Result

Row = dict[str, Any]
_SUMMARY = "summary.csv"
_FIELDS = ("log", "status", "order", "fit", "gain", "delay", "model", "messages")


@with_log_options
def command(
    logs: Annotated[list[Path], Argument(help="One log for each plant, or folders of them.")],
    log_options: LogOptions,
    save: Annotated[
        Path, Option(help="The folder for the models and the summary. A rerun skips what it holds.")
    ] = Path("fleet-models"),
    workers: Annotated[
        int | None, Option(help="The number of local processes; by default one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(help="The address of a Dask scheduler whose workers see the logs.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Identify each log as a separate plant. The exit status is 1 if any log failed."""
    from rich.console import Console
    from rich.progress import track

    from sysident.fleet.many import planned, results

    paths = _expanded(logs, save)
    jobs = planned(paths, si.identify, {}, log_options.arguments())
    if workers is None and scheduler is None:
        workers = min(_cores(), len(jobs))
    console, found = Console(stderr=True), {}
    with (
        _client(scheduler) as client,
        contextlib.closing(results(jobs, client, workers, save)) as done,
    ):
        for result in track(
            done, "Identifying", len(jobs), console=console, disable=not console.is_terminal
        ):
            found[result.position] = _row(paths[result.position], result)
    rows = [found[position] for position in range(len(jobs))]
    _write_summary(rows, save / _SUMMARY)
    if as_json:
        say_json(rows)
    else:
        say(_table(rows, save))
    if any(row["status"] == "failed" for row in rows):
        raise Exit(1)


def _expanded(logs: list[Path], save: Path) -> list[Path]:
    if any(path.resolve() == save.resolve() for path in logs):
        raise si.ArgumentError(f"--save is {save}, the folder of the logs; pass another")
    paths = [
        path
        for log in logs
        for path in (sorted(log.glob("[!.]*")) if log.is_dir() else [log])
        if not path.is_dir()
    ]
    if not paths:
        raise si.ArgumentError(f"there is no file in {', '.join(map(str, logs))}")
    return paths


def _cores() -> int:
    from numba import config  # which counts only the cores that this process may use

    return min(int(config.NUMBA_DEFAULT_NUM_THREADS), 61)  # Windows can wait on no more


def _client(scheduler: str | None) -> Any:
    if scheduler is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs Dask: pip install 'sysident[dask]'") from None
    try:
        return Client(scheduler, set_as_default=False)
    except ValueError as error:
        raise si.ArgumentError(f"--scheduler is {scheduler!r}: {error}") from None


def _row(path: Path, result: Result) -> Row:
    row: Row = dict.fromkeys(_FIELDS) | {"log": str(path)}
    model: Any = result.outcome
    if isinstance(model, Exception):
        known = isinstance(model, si.SysidentError | OSError)
        text = str(model).removeprefix(f"{path.absolute()}: ") if known else repr(model)
        return row | {"status": "failed", "messages": [as_flags(text)]}
    score = model.report.held_out
    return row | {
        "status": "reused" if result.reused else "fitted",
        "order": model.order,
        "fit": None if score is None else score.fit,
        "gain": model.dc_gain(),
        "delay": model.delay,
        "model": str(result.file),
        "messages": [as_flags(text) for text in model.report.warnings],
    }


def _numbers(values: Any, digits: int) -> str:
    return "" if values is None else " ".join(f"{value:.{digits}g}" for value in np.ravel(values))


def _write_summary(rows: list[Row], path: Path) -> None:
    from sysident.files.store import replacing

    with replacing(path) as stream:
        writer = csv.DictWriter(stream, _FIELDS)
        writer.writeheader()
        for row in rows:
            texts = {"log": row["log"], "model": row["model"] or ""}
            texts["messages"] = " | ".join(row["messages"])
            numbers = {name: _numbers(row[name], 8) for name in ("fit", "gain", "delay")}
            writer.writerow(row | numbers | {name: csv_text(text) for name, text in texts.items()})


def _table(rows: list[Row], folder: Path) -> str:
    cells: list[tuple[str, ...]] = [
        ("log", "status", "order", "fit %", "gain", "delay", "warnings")
    ]
    for row in rows:
        figures = (_numbers(row[name], 4) for name in ("order", "fit", "gain", "delay"))
        count = "" if row["status"] == "failed" else str(len(row["messages"]) or "")
        cells.append((row["log"].replace("\n", "\\n"), row["status"], *figures, count))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in cells]
    failures = [f"{row['log']}: {row['messages'][0]}" for row in rows if row["status"] == "failed"]
    statuses = [row["status"] for row in rows]
    tally = ", ".join(f"{statuses.count(word):,} {word}" for word in ("fitted", "reused", "failed"))
    ending = f"{tally}; the models are in {folder}{os.sep}, and all warnings in its {_SUMMARY}"
    return "\n\n".join(filter(None, ["\n".join(lines), "\n".join(failures), ending]))
