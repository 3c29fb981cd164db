"""One module a command. Each has a function of the same name, which the CLI and the Python functions both call."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shrinkpack.errors import ShrinkpackError, StorageError
from shrinkpack.findings import reporting_to
from shrinkpack.options import Options
from shrinkpack.results import Progress
from shrinkpack.sources.tree.exported import with_exported_options
from shrinkpack.store.locations import pack_folder


def run(*arguments: str, options: Options, progress: Progress) -> Any:
    """Run the command that the options are for. Only its own module is imported, so that it starts quickly."""
    with reporting_to(progress.warn):
        if options.src:
            return _on_source(with_exported_options(options), progress)
        pack, *targets = arguments
        return _on_pack(os.fspath(pack_folder(pack)), targets, options, progress)


def _on_source(options: Options, progress: Progress) -> Any:
    match options.command:
        case "scan":
            from shrinkpack.scanning.command import scan

            return scan(options, progress)
        case "shrink":
            from shrinkpack.exporting.shrink import shrink

            return shrink(options, progress)
        case "pack":
            from shrinkpack.commands.pack import pack

            return pack(options, progress)


def _on_pack(pack: str, targets: list[str], options: Options, progress: Progress) -> Any:
    match options.command:
        case "verify":
            from shrinkpack.verifying.command import verify

            return verify(pack, options, progress)
        case "info":
            from shrinkpack.commands.info import info

            return info(pack, options)
        case "preview":
            from shrinkpack.commands.preview import preview

            return preview(pack, targets[0], options)
        case "ls":
            from shrinkpack.commands.ls import ls

            return ls(pack, options)
        case "export":
            from shrinkpack.exporting.export import export

            return export(pack, targets[0], options, progress)
        case "pin":
            from shrinkpack.commands.pin import pin

            return pin(pack, options)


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
