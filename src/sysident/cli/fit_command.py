"""`sysident fit`: from logs to a model."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sysident as si
from sysident.cli.model_text import model_fields, ranking_lines
from sysident.cli.options import AsJson, LogOptions, with_log_options
from sysident.cli.output import say, say_json
from sysident.cli.progress import progress_bar
from sysident.cli.saved import check_targets

_METHODS = (
    "identify", "process", "arx", "armax", "oe", "bj", "subspace", "state-space", "kernel-fir",
    "kernel-arx", "narx", "kernel-narx", "switched", "time-varying",
)  # fmt: skip
Order = Annotated[int | None, Option(help="For a method that takes it.", show_default=False)]


def _path(text: str) -> Any:
    return Option(help=text, show_default=False)


@with_log_options
def command(
    logs: Annotated[list[Path], Argument(help="One log, or several experiments on one plant.")],
    log_options: LogOptions,
    save: Annotated[Path | None, _path("Write the model to this JSON file.")] = None,
    report: Annotated[Path | None, _path("Write an HTML report to this file.")] = None,
    validate: Annotated[Path | None, _path("Score the model on this log too.")] = None,
    equations: Annotated[
        Path | None, _path("Fit the physical equations in this TOML file.")
    ] = None,
    method: Annotated[str, Option(help=f"One of {', '.join(_METHODS)}.")] = "identify",
    order: Order = None,
    na: Order = None,
    nb: Order = None,
    nc: Order = None,
    nd: Order = None,
    nf: Order = None,
    nk: Order = None,
    poles: Order = None,
    modes: Order = None,
    degree: Order = None,
    stable: Annotated[bool, Option("--stable", help="The plant is known to be stable.")] = False,
    raw: Annotated[bool, Option("--raw", help="Keep spikes, stuck readings and drift.")] = False,
    as_json: AsJson = False,
) -> None:
    """Fit a model to a log. By default it needs no orders: it tries many and keeps the simplest."""
    given = {"order": order, "na": na, "nb": nb, "nc": nc, "nd": nd, "nf": nf, "nk": nk}
    given |= {"poles": poles, "modes": modes, "degree": degree, "stable": stable or None}
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if raw and method != "identify":
        raise si.ArgumentError(
            f"--raw is for --method identify; {method} always keeps every sample"
        )
    settings |= {"clean": False} if raw else {}
    check_targets([save, report], [*logs, validate, equations])
    if equations is None:
        estimator = _estimator(method, settings)
    elif settings or method != "identify":
        raise si.ArgumentError(
            "--equations gives the whole structure; leave out --method and the orders"
        )
    else:
        estimator, system = si.greybox.fit, si.greybox.Equations.from_toml(equations)
        settings = {"equations": system}
        inputs, outputs = (
            log_options.inputs or list(system.inputs),
            log_options.outputs or list(system.outputs),
        )
        log_options = replace(log_options, inputs=inputs, outputs=outputs)
    records = [log_options.read(path) for path in logs]
    test = None if validate is None else log_options.read(validate)
    with progress_bar() as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", si.IdentificationWarning)  # the report keeps them
        shown = {"progress": progress} if estimator is si.identify else {}
        model = estimator(records, **settings, **shown)
    if save is not None:
        si.save(model, save)
    _show(model, test, as_json)
    if report is not None:
        si.write_report(model, records[-1] if test is None else test, report, fitted=test is None)


def _estimator(method: str, settings: dict[str, Any]) -> Callable[..., si.Model]:
    """The library's function, if it takes these settings and needs no others."""
    from sysident.errors import check_option

    check_option("--method", method, _METHODS)
    estimator: Callable[..., si.Model] = getattr(si, method.replace("-", "_"))
    _, *parameters = inspect.signature(estimator).parameters.values()
    names = {p.name for p in parameters} | {"stable" for p in parameters if p.kind is p.VAR_KEYWORD}
    needed = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    for name in sorted(settings.keys() - names):
        raise si.ArgumentError(f"--method {method} takes no --{name}")
    if missing := [f"--{name}" for name in needed if name not in settings]:
        raise si.ArgumentError(f"--method {method} needs {' and '.join(missing)}")
    return estimator


def _show(model: si.Model, test: si.Data | None, as_json: bool) -> None:
    from sysident.validation.assessment import fair_horizon

    score = None if test is None else si.compare(model, test, steps=fair_horizon(model, test)[0])
    if as_json:
        scored = score and {"fit": score.fit, "rmse": score.rmse, "method": score.method}
        say_json(model_fields(model) | {"validation": scored})
        return
    text = "\n".join([*ranking_lines(model.report), str(model)])
    unsaid = [f"  warning: {message}" for message in model.report.warnings if message not in text]
    say("\n".join([text, *unsaid] + ([] if score is None else [f"validation of {score}"])))
