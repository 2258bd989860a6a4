"""Tell the user what a slow command is doing, on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from sysident.cli.output import say


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float, str], None]]:
    """A function that shows (share done, activity). Only a terminal gets the bar."""
    if not sys.stderr.isatty():
        yield lambda share, activity: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = SpinnerColumn(), BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("fitting", total=None)
        yield lambda share, activity: bar.update(
            task, total=1.0, completed=share, description=activity
        )


def announce_compiling() -> contextlib.AbstractContextManager[Any]:
    """Say so, once, if a kernel has to be compiled."""
    from numba.core import event

    class Announcer(event.Listener):  # type: ignore[misc]
        silent = False

        def on_start(self, _: object) -> None:
            if not self.silent:
                say("compiling for this computer; later runs skip this", error=True)
            self.silent = True

        def on_end(self, _: object) -> None:
            pass

    listening: contextlib.AbstractContextManager[Any] = event.install_listener(
        "numba:compile", Announcer()
    )
    return listening
