"""shrinkpack as its own peer: without its kernels, and as it was at an earlier commit."""

import argparse
import compileall
import io
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import NamedTuple

import shrinkpack
from benchmarks.harness.options import REPOSITORY
from benchmarks.harness.report import OURS


class Version(NamedTuple):
    title: str
    environment: dict[str, str]


TODAY = Version(OURS, {})
NO_KERNELS = Version(f"{OURS} without kernels", {"SHRINKPACK_KERNELS": "0"})


def without_kornia(work: Path) -> Version:
    """Return the version for a platform that has neither a compiler nor a wheel of kornia-rs."""
    folder = work / "without-kornia"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kornia_rs.py").write_text("raise ImportError\n")
    return Version(f"{NO_KERNELS.title} or kornia-rs", {**NO_KERNELS.environment, "PYTHONPATH": str(folder)})


def add_commit_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", metavar="COMMIT", help="also build and run this commit of shrinkpack")


def versions(work: Path, commit: str | None) -> list[Version]:
    """Each is compiled to byte code first, as pip compiles the peers when it installs them."""
    compileall.compile_dir(Path(shrinkpack.__file__).parent, quiet=2)
    if commit is None:
        return [TODAY, NO_KERNELS]
    folder = work / "commits" / commit
    archive = subprocess.run(["git", "archive", commit], cwd=REPOSITORY, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    if (folder / "setup.py").exists():
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=2)
    return [TODAY, NO_KERNELS, Version(f"{OURS} at {commit}", {"PYTHONPATH": str(folder / "src")})]
