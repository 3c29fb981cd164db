"""The CPU loader on several augmentation recipes: on an idle machine, beside a busy process, and under training.

Batches are shuffled, normalised float32. Each contender has a process of its own, and they take turns, several rounds
over; a figure is the median of the rounds. The busy process is one endless Python loop. The training step is that of
benchmarks/network.py, on torch's own threads.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

import shrinkpack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import REPOSITORY, parser_for
from benchmarks.harness.report import OURS, Report, Row, Table, median_of, number
from benchmarks.harness.versions import Version, add_commit_option, versions
from benchmarks.recipe import spec

_FLOOR, _TENSORDATASET, _READY = "the floor", "TensorDataset", "Batches made beforehand"
_PEER_KINDS = {_FLOOR: "floor", _TENSORDATASET: "tensordataset", _READY: "ready"}


class Data(NamedTuple):
    pack: str
    count: int
    channels: int
    side: int
    batch_size: int

    def __str__(self) -> str:
        return f"{self.count:,} images of {self.channels}x{self.side}x{self.side}"


def _recipes(side: int) -> dict[str, str | None]:
    return {
        "Plain": None,
        "Crop, flip and jitter": spec(side),
        "RandomResizedCrop": f"RandomResizedCrop({side})",
        "Bilinear rotation": "RandomRotation(15, 'bilinear')",
        "All four jitters": "ColorJitter(0.4, 0.4, 0.4, 0.1)",
        "Flip and MixUp": "RandomHorizontalFlip(), MixUp()",
        "Flip and CutMix": "RandomHorizontalFlip(), CutMix()",
        "GaussianBlur": f"GaussianBlur({side // 20 * 2 + 1})",
        "GaussianNoise": "GaussianNoise()",
    }


def _data(scratch: Path, count: int, channels: int, side: int, batch_size: int) -> Data:
    generator, folder = torch.Generator().manual_seed(0), scratch / f"{count}-{channels}-{side}"
    images = torch.randint(256, (count, channels, side, side), dtype=torch.uint8, generator=generator)
    shrinkpack.pack(images, folder, labels=torch.arange(count) % 10, quiet=True)
    return Data(str(folder), count, channels, side, batch_size)


@contextmanager
def _python(*arguments: str, environment: dict[str, str]) -> Iterator["subprocess.Popen[str]"]:
    command, pipe = [sys.executable, *arguments], subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=REPOSITORY, env=os.environ | environment
    ) as p:
        try:
            yield p
        finally:
            p.kill()


class Contest:
    def __init__(self, stack: ExitStack, contenders: Sequence[Version], rounds: int, seconds: float) -> None:
        self.ours, self._rounds, self._seconds = [version.title for version in contenders], rounds, seconds
        self._servers = {
            title: stack.enter_context(_python("-m", "benchmarks.epoch_server", environment=environment))
            for title, environment in [*contenders, Version("peers", {})]
        }

    def milliseconds(
        self, titles: Sequence[str], data: Data, augment: str | None, *, busy: bool = False, train: bool = False
    ) -> dict[tuple[str, bool], Row]:
        """Of an epoch, for each contender when idle and, if asked, when busy."""
        times: dict[tuple[str, bool], list[Row]] = {}
        for is_busy in [False, True][: 1 + busy] * self._rounds * (8 if train else 1):
            with _python("-c", "while True: pass", environment={}) if is_busy else nullcontext():
                for title in titles:
                    server = self._servers["peers" if title in _PEER_KINDS else title]
                    request = (
                        _PEER_KINDS.get(title, "loader"),
                        data.pack,
                        data.batch_size,
                        augment,
                        train,
                        self._seconds,
                    )
                    print(json.dumps(request), file=server.stdin, flush=True)
                    epoch = Row(title, float(server.stdout.readline()) * 1e3, "ms")
                    times.setdefault((title, is_busy), []).append(epoch)
        return {key: median_of(runs) for key, runs in times.items()}


def _idle_table(contest: Contest, data: Data) -> Table:
    rows, floor = [], [_FLOOR] if data.side == 32 else []
    for name, augment in _recipes(data.side).items():
        times = {row.name: row for row in contest.milliseconds([*contest.ours, *floor], data, augment).values()}
        ours, last = times.pop(OURS), times.pop(contest.ours[-1]).value
        notes = [f"{title.removeprefix(OURS + ' ')} {number(row.value)} ms" for title, row in times.items()]
        note = "; ".join([f"against {number(last)} ms", *notes])
        rows.append(replace(ours, name=name, ratio=last / ours.value, note=note))
    title = f"An epoch of {data} in batches of {data.batch_size}, against {contest.ours[-1]}"
    return Table(f"recipes-{data.channels}-{data.side}", title, rows, "Times as fast")


def _busy_table(contest: Contest, data: Data) -> Table:
    rows = []
    for name, augment in _recipes(data.side).items():
        others = [contest.ours[-1], *([] if augment else [_TENSORDATASET])]
        times = contest.milliseconds([OURS, *others], data, augment, busy=True)
        slowing = {title: times[title, True].value / times[title, False].value for title in (OURS, *others)}
        notes = (f"{title}: {number(times[title, True].value)} ms, {slowing[title]:.2f}x" for title in others)
        rows.append(replace(times[OURS, True], name=name, ratio=slowing[OURS], note="; ".join(notes)))
    return Table(f"recipes-busy-{data.channels}", f"An epoch of {data} beside a busy process", rows, "÷ idle")


def _training_table(contest: Contest, data: Data) -> Table:
    """Short epochs and many rounds, since the differences are far smaller than the machine's drift."""
    times = contest.milliseconds([_READY, *contest.ours], data, spec(data.side), train=True)
    rows = [replace(row, ratio=row.value / times[_READY, False].value) for row in times.values()]
    return Table("recipes-training", f"Training for an epoch on {data}, with crop, flip and jitter", rows, "Ratio")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=5)
    parser.add_argument("--images", type=int, default=57_000, help="of 32x32; a 57th as many are 224x224 (57,000)")
    parser.add_argument("--seconds", type=float, default=0.3, help="the least that a turn lasts (0.3)")
    add_commit_option(parser)
    args = parser.parse_args(argv)
    report = Report(args.work)
    with scratch_folder(args.work) as scratch, ExitStack() as stack:
        small = [_data(scratch, args.images, channels, 32, 256) for channels in (1, 3)]
        large, few = (
            _data(scratch, max(args.images // 57, 10), 3, 224, 64),
            _data(scratch, args.images // 19, 3, 32, 256),
        )
        contest = Contest(stack, versions(args.work, args.against), args.repeats, args.seconds)
        for data in (*small, large):
            report.publish(_idle_table(contest, data))
        for data in small:
            report.publish(_busy_table(contest, data))
        report.publish(_training_table(contest, few))


if __name__ == "__main__":
    main()
