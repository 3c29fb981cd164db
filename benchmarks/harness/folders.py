"""Prepare and measure the folders that the benchmarks read and write."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder(work: Path) -> Iterator[Path]:
    """A folder for outputs on the work folder's disk, since the system's temporary folder may be memory."""
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="run-", dir=work) as folder:
        yield Path(folder)


def warm(tree: Path) -> None:
    """Read every file once, so that the first contender does not fill the page cache for the others."""
    # Processes, since threads would spend longer passing the GIL than reading a million tiny files.
    with ProcessPoolExecutor(8) as pool:
        for task in [pool.submit(_read, folder, names) for folder, _, names in os.walk(tree)]:
            task.result()


def _read(folder: str, names: list[str]) -> None:
    for name in names:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            file.read()


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
