"""Each command whole, for the CLI and the Python functions alike. Each imports only what it needs, to start quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from shrinkpack.errors import ShrinkpackError, StorageError
from shrinkpack.options import Options
from shrinkpack.pipeline.progress import Progress
from shrinkpack.pipeline.results import InfoResult, PackResult, PinResult, PreviewResult, ShrinkResult, VerifyResult

if TYPE_CHECKING:
    from shrinkpack.pipeline.scan import ScanResult


def scan(options: Options, progress: Progress) -> "ScanResult":
    from shrinkpack.pipeline.scan import run_scan

    result = run_scan(options, progress)
    if options.html:
        from shrinkpack.report.page import write_page

        write_page(result, Path(options.html))
    return result


def shrink(options: Options, progress: Progress) -> ShrinkResult:
    from shrinkpack.pipeline.shrink import run_shrink

    return run_shrink(options, progress)


def pack(options: Options, progress: Progress) -> PackResult:
    from shrinkpack.pipeline.packing.run import run_pack

    return run_pack(options, progress)


def verify(pack: str, options: Options, progress: Progress) -> VerifyResult:
    from shrinkpack.pipeline.verify import run_verify

    return run_verify(pack, options, progress)


def info(pack: str, options: Options, progress: Progress) -> InfoResult:
    from shrinkpack.pipeline.generations import run_info

    return run_info(pack, options)


def pin(pack: str, options: Options, progress: Progress) -> PinResult:
    from shrinkpack.pipeline.generations import run_pin

    return run_pin(pack, options)


def preview(pack: str, file: str, options: Options, progress: Progress) -> PreviewResult:
    from shrinkpack.pipeline.preview import run_preview
    from shrinkpack.report.sheet import Cell, draw_sheet

    split, shown = run_preview(pack, options)
    draw_sheet([Cell(*sample) for sample in shown], Path(file))
    return PreviewResult(file=file, samples=len(shown), split=split)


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
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise StorageError(f"{where}{error.strerror or error}. Put that right and run the command again.") from error
    finally:
        gc.set_threshold(*thresholds)
