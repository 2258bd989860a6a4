"""`sysident tune`: PID settings from a saved model, or straight from a test's log."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sysident as si
from sysident.cli.options import AsJson, LogOptions, with_log_options
from sysident.cli.output import say, say_json
from sysident.cli.saved import check_targets
from sysident.models.base import announced

_FLAGS = {
    'method="optimal"': "--method optimal",
    "derivative=True": "--derivative",
    "closed_loop_time=": "--closed-loop-time",
    "closed_loop_time": "--closed-loop-time",
    "max_sensitivity": "--max-sensitivity",
    "dt=": "--controller-dt",
    "input=": "--input",
    "output=": "--output",
}


@with_log_options
def command(
    log_options: LogOptions,
    sources: Annotated[
        list[Path], Argument(help="A saved model (.json), or the logs of tests on one loop.")
    ],
    method: Annotated[str, Option(help="auto, simc, lambda or optimal.")] = "auto",
    derivative: Annotated[bool, Option("--derivative", help="Tune a PID, not a PI.")] = False,
    closed_loop_time: Annotated[
        float | None, Option(help="The time constant wanted, for simc and lambda.")
    ] = None,
    max_sensitivity: Annotated[
        float | None, Option(help="The peak sensitivity allowed, for optimal.")
    ] = None,
    controller_dt: Annotated[float | None, Option(help="The controller's sample time.")] = None,
    poles: Annotated[
        int | None, Option(help="The lags to fit to a log; by default one or two, by BIC.")
    ] = None,
    integrator: Annotated[
        bool, Option("--integrator", help="The logged plant integrates, as a level does.")
    ] = False,
    save: Annotated[Path | None, Option(help="Save the tuning, with its model.")] = None,
    as_json: AsJson = False,
) -> None:
    """Give PID settings and their margins, for a saved model or for a logged test."""
    check_targets([save], [*sources])
    saved = len(sources) == 1 and sources[0].suffix.lower() == ".json"
    if saved:
        if poles is not None or integrator:
            raise si.ArgumentError(
                "--poles and --integrator shape the fit of a log, not a saved model"
            )
        model = si.load(sources[0])
        if isinstance(model, si.control.Tuning | si.recursive.OnlineEstimator):
            model = model.model
        channels = _channels(log_options)
    else:
        logs = [log_options.read(path) for path in sources]
        model = _fitted(logs, [1, 2] if poles is None else [poles], integrator)
        # Further inputs are measured disturbances, which sharpen the fit of the first.
        channels = {"input": 0}
    settings: dict[str, Any] = {
        "method": method,
        "derivative": derivative,
        "closed_loop_time": closed_loop_time,
        "max_sensitivity": max_sensitivity,
        "dt": controller_dt,
    }
    try:
        tuning = si.control.tune_pid(model, **settings, **channels)
    except si.SysidentError as error:
        message = str(error)
        for argument, flag in _FLAGS.items():
            message = message.replace(argument, flag)
        raise type(error)(message) from None
    if save is not None:
        si.save(tuning, save)
    if as_json:
        say_json(_summary(tuning))
    else:
        say(str(tuning) if saved else f"{model}\n{tuning}")


def _fitted(logs: list[si.Data], choices: list[int], integrator: bool) -> Any:
    """The process model of least BIC among these numbers of lags. Only its warnings are shown."""
    with warnings.catch_warnings(action="ignore", category=si.IdentificationWarning):
        models: list[Any] = [si.process(logs, poles, integrator=integrator) for poles in choices]
    return announced(min(models, key=lambda model: model.report.bic))


def _channels(log_options: LogOptions) -> dict[str, Any]:
    """The loop that --input and --output choose from a saved model."""
    given = log_options.arguments()
    chosen = {side: given.pop(f"{side}s", [None]) for side in ("input", "output")}
    if given or any(len(names) > 1 for names in chosen.values()):
        raise si.ArgumentError(
            "a saved model takes one --input and one --output, and no option for reading a log; "
            "the controller's sample time is --controller-dt"
        )
    return {side: names[0] for side, names in chosen.items()}


def _summary(tuning: si.control.Tuning) -> dict[str, Any]:
    names = ("input", "output", "method", "closed_loop_time", "dt", "time_unit", "direction")
    summary = {name: getattr(tuning, name) for name in names}
    for name in ("parallel", "standard", "series"):
        form = getattr(tuning, name)
        summary[name] = form and form._asdict()
    report = tuning.model.report
    doubts = [*(report.warnings if report else ()), *tuning.warnings]
    equations = tuning.model.equations()
    return summary | {"margins": asdict(tuning.margins), "model": equations, "warnings": doubts}
