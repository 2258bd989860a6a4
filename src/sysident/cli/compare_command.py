"""`sysident compare`: score a saved model on a log."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sysident as si
from sysident.cli.options import AsJson, LogOptions, with_log_options
from sysident.cli.output import say, say_json
from sysident.cli.saved import Initial, ModelFile, check_targets, load_model


@with_log_options
def command(
    model_file: ModelFile,
    log: Annotated[Path, Argument(help="The log. Its columns default to the model's names.")],
    log_options: LogOptions,
    steps: Annotated[
        int | None, Option(help="Predict so far ahead. By default it simulates, if that is fair.")
    ] = None,
    initial: Initial = "estimate",
    report: Annotated[Path | None, Option(help="Write an HTML report to this file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Score a saved model on a log, and test what is left in its errors."""
    from sysident.validation.assessment import fair_horizon

    check_targets([report], [model_file, log])
    model = load_model(model_file)
    data = log_options.for_model(model).read(log)
    if steps is None:
        steps = fair_horizon(model, data)[0]
    score = si.compare(model, data, steps=steps, initial=initial)
    try:
        tests, verdict = (found := si.residual_tests(model, data)), str(found)
    except (si.DataError, si.ModelError) as error:
        tests, verdict = None, f"no residual tests: {error}"
    if as_json:
        fields: dict[str, Any] = {
            name: getattr(score, name)
            for name in ("outputs", "fit", "rmse", "steps", "method", "warnings")
        }
        say_json(
            fields
            | {name: tests and getattr(tests, name) for name in ("whiteness", "independence")}
        )
    else:
        say(f"{score}\n{verdict}")
    if report is not None:
        si.write_report(model, data, report, steps=steps, initial=initial)
