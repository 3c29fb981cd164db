"""One module a command. Each has a function of the same name, which the CLI and the Python functions both call."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from shrinkpack.errors import ShrinkpackError, StorageError
from shrinkpack.options import Options
from shrinkpack.results import Progress


def run(*arguments: str, options: Options, progress: Progress) -> Any:
    """Run the command that the options are for. Only its own module is imported, so that it starts quickly."""
    command = getattr(import_module(f"shrinkpack.commands.{options.command}"), options.command)
    if options.src:
        options = import_module("shrinkpack.sources.tree.exported").with_exported_options(options)
    return command(*arguments, options, progress)


@contextmanager
def running() -> Iterator[None]:
    """Round any command. A failure of the system, wherever it arose, takes the form of the other errors."""
    # An inventory is millions of small objects with no cycles, which the collector would walk again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 200_000), *thresholds[1:])
    try:
        yield
    except ShrinkpackError:
        raise
    except MemoryError as error:
        raise StorageError("There is not enough memory. Allow the command more, or pass fewer --workers.") from error
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise StorageError(f"{where}{error.strerror or error}. Put that right and run the command again.") from error
    finally:
        gc.set_threshold(*thresholds)
