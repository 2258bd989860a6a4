"""The command's entry point: its subcommands, and errors as one message."""

import contextlib
import importlib
import io
import sys
import warnings
from typing import Any

import typer

from sysident.errors import IdentificationWarning, SysidentError

# Each has a module `<name>_command` with a function `command`.
COMMANDS = ("fit", "compare", "simulate", "track", "tune", "fleet")


def build(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """The application with the named subcommands."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # so that users' text is never read as markup
    )
    app.callback(help="From a plant's log to a validated model, and on to a controller.")(
        lambda: None
    )
    for name in names:
        app.command(name)(importlib.import_module(f"sysident.cli.{name}_command").command)
    return app


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    from sysident.cli.output import say

    say(f"warning: {message}", error=True)


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit with 1 after an error that has a known cause."""
    from sysident.cli.output import say
    from sysident.cli.progress import announce_compiling

    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    runs = len(arguments) > 1 and arguments[0] in COMMANDS and "--help" not in arguments
    app = build((arguments[0],) if runs else COMMANDS)
    with warnings.catch_warnings(), announce_compiling() if runs else contextlib.nullcontext():
        warnings.simplefilter("default", IdentificationWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="sysident")
        except (SysidentError, OSError, ImportError, MemoryError) as error:
            say(f"error: {str(error) or 'out of memory'}", error=True)
            raise SystemExit(1) from None
