"""Who takes part in a benchmark, and what is shown for one that cannot."""

import argparse
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from benchmarks.harness.processes import ProcessFailedError
from benchmarks.harness.report import Row
from benchmarks.peers import PIP_ARGUMENTS, python_for


@dataclass(frozen=True)
class Contender:
    module: str  # in benchmarks.packers or benchmarks.loaders; a heavy peer's environment has the same name
    title: str
    needs: str | None = None  # a module of the bench extra
    peer: str | None = None  # the heavy peer whose environment it runs in, if that has another name

    def row(self, work: Path, measure: Callable[[Path], Row]) -> Row:
        """What `measure` gives with this contender's interpreter, or a row that says why there is no figure."""
        peer = self.peer or self.module
        python = python_for(work, peer) if peer in PIP_ARGUMENTS else Path(sys.executable)
        if python is None:
            return Row(self.title, note=f"absent: `python -m benchmarks.peers {peer}`")
        if self.needs and find_spec(self.needs) is None:
            return Row(self.title, note="absent: install the `bench` extra")
        try:
            return measure(python)
        except ProcessFailedError as error:
            print(error, file=sys.stderr)
            return Row(self.title, note="failed: see stderr")


def add_peers_option(parser: argparse.ArgumentParser, contenders: Iterable[Contender]) -> None:
    names = list(dict.fromkeys(contender.module for contender in contenders))
    parser.add_argument("--peers", nargs="*", choices=names, default=names, help="who runs beside shrinkpack (all)")
