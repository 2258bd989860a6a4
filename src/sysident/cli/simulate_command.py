"""`sysident simulate`: a saved model's response to the inputs of a log."""

import contextlib
import csv
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option

from sysident.cli.options import AsJson, LogOptions, with_log_options
from sysident.cli.output import csv_text, say_json
from sysident.cli.saved import Initial, ModelFile, check_targets, load_model


@with_log_options
def command(
    model_file: ModelFile,
    log: Annotated[Path, Argument(help="The log. Only --initial estimate needs its outputs.")],
    log_options: LogOptions,
    initial: Initial = "rest",
    save: Annotated[Path | None, Option(help="Write the CSV to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a saved model's response to a log's inputs, as CSV."""
    from sysident.errors import warn
    from sysident.files.store import replacing
    from sysident.validation.comparison import range_warnings

    check_targets([save], [model_file, log])
    model = load_model(model_file)
    options = log_options.for_model(model)
    data = (
        options.read(log)
        if initial == "estimate" or not model.nu
        else options.read(log, outputs=[])
    )
    warn(range_warnings(model, data))
    response = model.simulate(data, initial=initial)
    if len(lost := np.flatnonzero(~np.isfinite(response).all(axis=1))):
        cause = "an input is missing" if np.isnan(data.u).any() else "the simulation diverges"
        warn(f"{len(lost):,} rows have no value, from time {data.time[lost[0]]:g}: {cause}")
    if as_json:
        say_json({"time": data.time, "outputs": model.outputs, "y": response})
    if save is not None or not as_json:
        with contextlib.nullcontext(sys.stdout) if save is None else replacing(save) as stream:
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(["time", *map(csv_text, model.outputs)])
            writer.writerows(
                [f"{time:.12g}", *row]
                for time, row in zip(data.time.tolist(), response.tolist(), strict=True)
            )
