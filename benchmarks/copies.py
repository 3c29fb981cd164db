"""What finding copies adds to a first pack, and to a run with nothing to do.

So small a share is lost in the noise between two runs, so the steps themselves are timed within one. Those are the
digests, which the workers take, and all that the command's own process does with them.
"""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import shrinkpack
from benchmarks.harness.folders import scratch_folder, warm
from benchmarks.harness.options import parser_for
from benchmarks.harness.report import Report, Row, Table, median_of
from benchmarks.trees import GRAY, PHOTO, TINY
from shrinkpack.packing.duplicates import Digests, digest_of
from shrinkpack.packing.splits import SplitKeeper
from shrinkpack.resources import usable_cores

CASES = {"gray": (GRAY, 1_000), "photo": (PHOTO, 1_000), "tiny": (TINY, 60_000)}
_STEPS = {Digests: ("__init__", "complete"), SplitKeeper: ("__init__", "settle", "remember")}


@contextmanager
def _timed_steps(spent: list[float]) -> Iterator[None]:
    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = step(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    with ExitStack() as stack:
        for owner, names in _STEPS.items():
            for name in names:
                stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield


def _share(title: str, source: Path, out: Path, *, is_first: bool) -> Row:
    if is_first:
        shutil.rmtree(out, ignore_errors=True)
    spent: list[float] = []
    with _timed_steps(spent):
        start = time.perf_counter()
        decoded = shrinkpack.pack(source, out, size=32, split="val=0.1", quiet=True).decoded
        seconds = time.perf_counter() - start
    rows = list(shrinkpack.PackDataset(out).tensors()[0].numpy())
    start = time.perf_counter()
    for row in rows:
        digest_of(row)
    in_workers = (time.perf_counter() - start) / len(rows) * decoded / usable_cores()
    return Row(title, 100 * (sum(spent) + in_workers) / seconds, "%", note=f"of {seconds:.2f} s")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="which generated trees (all)")
    parser.add_argument("--images", type=int, help="in each tree (1,000, or 60,000 tiny ones)")
    args = parser.parse_args(argv)
    rows = []
    for kind, usual in map(CASES.__getitem__, args.cases):
        count = args.images or usual
        warm(source := kind.tree(args.work, count))
        with scratch_folder(args.work) as scratch:
            run = partial(_share, f"The first pack of {kind.describe(count)}", source, scratch / "out")
            rows.append(median_of([run(is_first=True) for _ in range(args.repeats)]))
            rows.append(replace(run(is_first=False), name="Then a run with nothing to do"))
    Report(args.work).publish(Table("copies", "The share of a run that goes to finding copies", rows))


if __name__ == "__main__":
    main()
