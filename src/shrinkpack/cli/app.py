"""This is the Typer application, and the one place that turns errors into exit codes."""

import os
import signal
import sys
from types import FrameType
from typing import Annotated, NoReturn

import typer

from shrinkpack.cli.commands import Group, register, with_examples
from shrinkpack.cli.terminal import prepare_streams, report_failure
from shrinkpack.commands import COMMANDS, running
from shrinkpack.errors import LockedError, ShrinkpackError, StorageError, UsageError
from shrinkpack.version import __version__

_EXIT_CODES = ((UsageError, 2), (StorageError, 74), (LockedError, 75), (ShrinkpackError, 1))

_HELP = "Shrink image folders once into .pt shards, then train from them with fresh augmentation on the device."
_EPILOG = (
    "The exit code is 0 when all is done, 1 for a problem in the data or the pack, 2 for a mistake in the command, "
    "74 when a disk or the network failed, and 75 when another run is writing to the same place."
)

app = typer.Typer(
    name="shrinkpack",
    cls=Group,
    help=with_examples(_HELP, "scan raw", "pack raw data --size 32 --split val=0.1", "pack --help"),
    epilog=_EPILOG,
    rich_markup_mode="rich",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, command in COMMANDS.items():
    register(app, name, command)


def _show_version(asked: bool) -> None:
    if asked:
        from shrinkpack import kernels

        typer.echo(f"shrinkpack {__version__} (kernels: {kernels.description})")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")


@app.callback()
def _root(
    version: Annotated[bool, _VERSION] = False,
) -> None:
    """Take the options that stand before any command."""


class _Signalled(BaseException):
    """A signal raises this to unwind the run, so that workers stop and the lock is released."""


def _on_signal(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
    raise _Signalled(number)


def main() -> NoReturn:
    """Run the command that the process was started with, and exit with its code."""
    prepare_streams()
    signal.signal(signal.SIGINT, _on_signal)
    signal.signal(signal.SIGTERM, _on_signal)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        signal.signal(signal.SIGHUP, _on_signal)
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
        if not hasattr(error, "format_message"):  # Not every version of Typer exports its parser's errors.
            raise
        context = getattr(error, "ctx", None)
        hint = f" See: {context.command_path if context else 'shrinkpack'} --help"
        return report_failure(arguments, UsageError(error.format_message() + hint), 2)
