"""The Typer application, and the one place that turns errors into exit codes."""

import os
import signal
import sys
from types import FrameType
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from shrinkpack.cli.commands import COMMANDS, register
from shrinkpack.cli.help import write_page
from shrinkpack.cli.terminal import prepare_streams, report_failure
from shrinkpack.commands import running
from shrinkpack.errors import LockedError, ShrinkpackError, StorageError, UsageError
from shrinkpack.version import __version__

_EXIT_CODES = ((UsageError, 2), (StorageError, 74), (LockedError, 75), (ShrinkpackError, 1))

_EXIT_MEANINGS = (
    ("0", "Done."),
    ("1", "A problem in the data or the pack."),
    ("2", "A mistake in the command."),
    ("74", "A disk or the network failed."),
    ("75", "Another run is writing to the same place."),
)


class _WithHelp(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        sections = {
            "Commands": [(command.name, command.help.partition("\n")[0]) for command in COMMANDS],
            "Options": [
                (", ".join(sorted(option.opts)), getattr(option, "help", "")) for option in self.get_params(ctx)
            ],
            "Exit codes": _EXIT_MEANINGS,
        }
        examples = "scan raw", "pack raw data --size 32 --split val=0.1", "pack --help"
        write_page(formatter, "COMMAND [ARGUMENTS] [OPTIONS]", self.help or "", examples, sections)


app = typer.Typer(
    name="shrinkpack",
    cls=_WithHelp,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    register(app, command)


def _show_version(asked: bool) -> None:
    if asked:
        from shrinkpack import kernels

        typer.echo(f"shrinkpack {__version__} (kernels: {kernels.description})")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and kernels.")
    ] = False,
) -> None:
    """Shrink image folders once into .pt shards, then train from them with fresh augmentation on the device."""


class _Signalled(BaseException):
    """Unwinds the run, so that workers stop and the lock is released."""


def _on_signal(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
    raise _Signalled(number)


def main() -> NoReturn:
    prepare_streams()
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, _on_signal)
    sys.exit(_run(sys.argv[1:] or ["--help"]))


def _run(arguments: list[str]) -> int:
    try:
        with running():
            code = app(arguments, prog_name="shrinkpack", standalone_mode=False) or 0
            sys.stdout.flush()
            return code
    except _Signalled as stop:
        name = signal.Signals(stop.args[0]).name
        error = ShrinkpackError(f"Stopped by {name}. Nothing is damaged: run the command again to resume.")
        return report_failure(arguments, error, 128 + stop.args[0])
    except ShrinkpackError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # as in `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        return report_failure(arguments, error, next(code for kind, code in _EXIT_CODES if isinstance(error, kind)))
    except Exception as error:
        if not hasattr(error, "format_message"):  # else it is the parser's, whose class Typer does not export
            raise
        context = getattr(error, "ctx", None)
        hint = f" See: {context.command_path if context else 'shrinkpack'} --help"
        return report_failure(arguments, UsageError(error.format_message() + hint), 2)
