"""`sysident track`: a model's parameters over time, from a log or a live stream."""

import csv
import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from typer import Argument, Option

import sysident as si
from sysident.cli.options import LogOptions, as_flags, with_log_options
from sysident.cli.output import csv_text, say, say_json
from sysident.cli.saved import check_targets
from sysident.errors import check_count
from sysident.files.stream import Piece, follow
from sysident.numerics.arrays import Array
from sysident.recursive.polynomials import ARMAX, ARX, PolynomialEstimator
from sysident.recursive.samples import Run

_PIECE = 10_000  # samples whose parameters are held in memory at once


@with_log_options
def command(
    logs: Annotated[
        list[Path] | None, Argument(help="Logs of one plant; '-' or none for standard input.")
    ] = None,
    *,
    log_options: LogOptions,
    na: Annotated[int | None, Option(help="The degree of A; 2 by default.")] = None,
    nb: Annotated[int | None, Option(help="B's number of coefficients; 2 by default.")] = None,
    nc: Annotated[int | None, Option(help="The degree of C; 0, for ARX, by default.")] = None,
    nk: Annotated[int | None, Option(help="The input's lag in samples; 1 by default.")] = None,
    forgetting: Annotated[
        float | None, Option(help="1 - 1/n remembers n samples; 0.99 by default.")
    ] = None,
    robust: Annotated[bool, Option("--robust", help="Give outliers less weight.")] = False,
    detect_changes: Annotated[
        bool, Option("--detect-changes", help="Learn afresh after a sudden change.")
    ] = False,
    start: Annotated[
        Path | None, Option(help="Start from a saved model, or resume a saved estimator.")
    ] = None,
    save: Annotated[Path | None, Option(help="Save the estimator here at the end.")] = None,
    every: Annotated[int, Option(help="Print every so many samples, and the last.")] = 1,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
) -> None:
    """Learn an ARX or ARMAX model sample by sample, and print its parameters as CSV."""
    check_targets([save], [*(logs or ())])
    orders = {"na": na, "nb": nb, "nc": nc, "nk": nk}
    flags = {"robust": robust or None, "detect_changes": detect_changes or None}
    estimator = _estimator(start, _given(orders), _given(flags | {"forgetting": forgetting}))
    if start is not None:
        log_options = replace(log_options, dt=log_options.dt or estimator.dt)
        log_options = log_options.for_model(estimator.model)
    printer = _Printer(estimator, check_count("--every", every, 1), as_json)
    try:
        for log in logs or [Path("-")]:
            estimator.restart()
            for piece in _pieces(log, log_options):
                if not piece.follows:
                    estimator.restart()
                printer.show(piece.time, estimator.run(piece.data, thetas=True))
    except KeyboardInterrupt:  # the usual way to stop following
        say("interrupted", error=True)
    finally:
        if save is not None and estimator.samples:
            si.save(estimator, save)
    printer.finish()
    say(f"{estimator.samples:,} samples; {estimator.skipped:,} values missing", error=True)
    if estimator.samples:
        say(str(estimator.model), error=True)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _estimator(
    start: Path | None, orders: dict[str, Any], learning: dict[str, Any]
) -> PolynomialEstimator:
    settings: dict[str, Any] = {"forgetting": 0.99} | learning
    if start is None:
        orders = {"na": 2, "nb": 2} | orders
        nc = orders.pop("nc", 0)
        return ARMAX(nc=nc, **orders, **settings) if nc else ARX(**orders, **settings)
    saved = si.load(start)
    resumed = isinstance(saved, PolynomialEstimator)
    for name in orders | (learning if resumed else {}):
        raise si.ArgumentError(f"{start} settles --{name.replace('_', '-')}; leave one of them out")
    if isinstance(saved, PolynomialEstimator):
        return saved
    coloured = isinstance(saved, si.Polynomial) and saved.orders.nc.any()
    return (ARMAX if coloured else ARX).from_model(saved, **settings)


def _pieces(log: Path, options: LogOptions) -> Iterator[Piece]:
    if str(log) == "-":
        try:
            yield from follow(cast(io.BufferedIOBase, sys.stdin.buffer), **options.arguments())
        except (si.ReadError, si.ArgumentError) as error:
            raise type(error)(as_flags(f"standard input: {error}")) from None
        return
    data = options.read(log)
    for first in range(0, len(data), _PIECE):
        piece = data[first : first + _PIECE]
        yield Piece(piece, piece.time, True)


class _Printer:
    """Rows of time, parameters and prediction errors."""

    def __init__(self, estimator: PolynomialEstimator, every: int, as_json: bool) -> None:
        self.estimator, self.every, self.as_json = estimator, every, as_json
        self.seen, self.names, self.unshown = 0, list[str](), np.empty((0, 0))

    def show(self, time: Array, run: Run) -> None:
        assert run.thetas is not None
        table = np.column_stack([time, run.thetas, run.errors])
        due = (self.seen + 1 + np.arange(len(table))) % self.every == 0
        self.seen, self.unshown = self.seen + len(table), table[-1:][~due[-1:]]
        self._write(table[due])

    def finish(self) -> None:
        if len(self.unshown):
            self._write(self.unshown)

    def _write(self, table: Array) -> None:
        text, outputs = io.StringIO(), self.estimator.outputs
        writer = csv.writer(text, lineterminator="\n")
        if not self.names:
            self.names = self.estimator.orders.names()
            errors = [csv_text(f"error {name}") for name in outputs]
            writer.writerow(["time", *self.names, *errors])
        for time, *values in table.tolist():
            if self.as_json:
                parameters = dict(zip(self.names, values, strict=False))
                errors_by_name = dict(zip(outputs, values[len(self.names) :], strict=True))
                say_json({"time": time, "parameters": parameters, "errors": errors_by_name})
            else:
                writer.writerow([f"{time:.15g}", *(f"{v:.8g}" if v == v else "" for v in values)])
        if not self.as_json and text.getvalue():
            say(text.getvalue().removesuffix("\n"))
