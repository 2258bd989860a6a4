"""`identify_many`: one model for each of many plants."""

import contextlib
import functools
import inspect
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, NamedTuple

import sysident as si
from sysident.data.record import Data
from sysident.errors import ArgumentError, IdentificationWarning, SysidentError, check_count, warn
from sysident.files.store import load, save
from sysident.fleet.jobs import Job, Outcome, Source, recipe
from sysident.fleet.workers import Arrivals, in_this_process, on_executor, on_processes
from sysident.models.base import Model

MOST_WORKERS = 256


class Result(NamedTuple):
    """What became of one plant. ``reused`` means that an earlier run had left it in ``file``."""

    position: int
    outcome: Outcome
    file: Path | None = None
    reused: bool = False


def identify_many(
    datasets: Iterable[Source],
    executor: Any = None,
    *,
    workers: int | None = None,
    estimator: Callable[..., Model] | None = None,
    read_options: Mapping[str, Any] | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> list[Outcome]:
    """A model for each dataset, in order. The slot of one that failed holds its exception.

    A dataset is a `Data`, a list of experiments, or the path of a log to `read` with
    ``read_options``. Each goes to ``estimator(data, **options)``, by default `identify`. The work
    runs on ``executor`` (any `Executor`, or a Dask client), on ``workers`` local processes, or
    else here. With ``folder``, each model is saved as it arrives, and a later run on the same data
    and options loads it. ``progress(done, total)`` is called after each.

    >>> u = si.signals.prbs(50)
    >>> plants = [Data(y=gain * u[:-1], u=u[1:]) for gain in (2, 3)]
    >>> models = identify_many(plants, estimator=si.fir, nb=1)
    >>> [model.dc_gain().round(6).item() for model in models]
    [2.0, 3.0]
    """
    jobs = planned(datasets, estimator or si.identify, options, read_options or {})
    outcomes: dict[int, Outcome] = {}
    with contextlib.closing(results(jobs, executor, workers, folder)) as arriving:
        for result in arriving:
            outcomes[result.position] = result.outcome
            if progress is not None:
                progress(len(outcomes), len(jobs))
    ordered = [outcomes[position] for position in range(len(jobs))]
    warn(_doubts(ordered))
    return ordered


def planned(
    datasets: Iterable[Source],
    estimator: Callable[..., Model],
    options: Mapping[str, Any],
    reading: Mapping[str, Any],
) -> list[Job]:
    """A job for each dataset. A misspelt option is refused once, before it fails every job."""
    if isinstance(datasets, Data | str | Mapping) or not isinstance(datasets, Iterable):
        raise ArgumentError(
            f"datasets is a {type(datasets).__name__}; pass a list of Data or of paths"
        )
    for function, given in ((estimator, options), (si.read, reading)):
        signature = inspect.signature(function)
        try:
            signature.bind(None, **given)
        except TypeError as error:
            valid = ", ".join(list(signature.parameters)[1:])
            raise ArgumentError(f"{error}; the valid options are {valid}") from None
    fit = functools.partial(estimator, **dict(sorted(options.items())))
    return [
        Job(Path(one).absolute() if isinstance(one, str | os.PathLike) else one, fit, reading)
        for one in datasets
    ]


def results(
    jobs: list[Job], executor: Any, workers: int | None, folder: str | os.PathLike[str] | None
) -> Generator[Result]:
    """Each job's result as soon as it is known: first those kept in ``folder``, then the rest."""
    start = _runner(executor, workers)
    files: dict[int, Path] = {}
    remaining = dict(enumerate(jobs))
    if folder is not None and jobs:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for result in _kept(jobs, Path(folder), files):
            del remaining[result.position]
            yield result
    # Threads share the warning filters, so those of jobs that overlap must agree with ours.
    with (
        warnings.catch_warnings(action="ignore", category=IdentificationWarning),
        contextlib.closing(start(remaining)) as arrivals,
    ):
        for position, outcome in arrivals:
            if isinstance(outcome, Exception) or position not in files:
                yield Result(position, outcome)
            else:
                save(outcome, files[position])
                yield Result(position, outcome, files[position])


def _runner(executor: Any, workers: int | None) -> Callable[[Mapping[int, Job]], Arrivals]:
    if executor is None:
        count = 1 if workers is None else check_count("workers", workers, 1, MOST_WORKERS)
        return in_this_process if count == 1 else functools.partial(on_processes, workers=count)
    if workers is not None:
        raise ArgumentError("executor and workers are both given; pass one of them")
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor):
        raise ArgumentError(
            f"executor is a {type(executor).__name__}; pass a concurrent.futures.Executor or a "
            "Dask Client, or a number of processes as workers="
        )
    return functools.partial(on_executor, executor=executor)


def _kept(jobs: list[Job], folder: Path, files: dict[int, Path]) -> Iterator[Result]:
    """Enter each job's file in ``files``, and yield the results that need no work."""
    shared = recipe(jobs[0].estimator, jobs[0].reading)
    for position, job in enumerate(jobs):
        try:
            file = files[position] = folder / job.file_name(shared)
        except (OSError, SysidentError) as error:
            yield Result(position, error)
            continue
        # A result that is absent or damaged is worked out again.
        with contextlib.suppress(FileNotFoundError, SysidentError):
            yield Result(position, load(file), file, reused=True)


def _doubts(outcomes: list[Outcome]) -> list[str]:
    """One warning for the failures and one for the doubtful models, not one for each plant."""
    failed = {k: one for k, one in enumerate(outcomes) if isinstance(one, Exception)}
    doubtful = {
        k: one.report.warnings[0]
        for k, one in enumerate(outcomes)
        if isinstance(one, Model) and one.report is not None and one.report.warnings
    }
    return [
        f"{len(found):,} of {len(outcomes):,} {what}; the first is at index {min(found)}: "
        f"{found[min(found)]}"
        for found, what in ((failed, "datasets failed"), (doubtful, "models have warnings"))
        if found
    ]
