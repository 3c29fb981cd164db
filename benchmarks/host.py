"""The host's own work for a GPU's batches, timed without a GPU. Needs g++.

A Loader takes the GPU's way with its rows on the device, and its launches are packed but do nothing. A figure is the
CPU time of all threads, so it leaves out only the driver's calls, the copies and torch's allocator for the GPU. It is
the median of the rounds, in which the versions take turns.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.gpu_photos import MODERN, USUAL
from benchmarks.gpu_recipes import BATCH, LARGE, SMALL, recipes, write_pack
from benchmarks.harness.folders import scratch_folder
from benchmarks.harness.options import REPOSITORY, absolute, parser_for
from benchmarks.harness.report import Report, Row, Table, in_turns, number
from benchmarks.harness.versions import NO_KERNELS, Version, add_commit_option, versions
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.recipe import SHORT
from benchmarks.photos import write_pack as write_photos
from benchmarks.trees import PHOTO

_BATCHES = 128  # of large samples, in an epoch that repeats a few

Server = subprocess.Popen[str]


def _server(version: Version) -> Server:
    command, pipe = [sys.executable, "-m", "benchmarks.idle_gpu"], subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, cwd=REPOSITORY, env=os.environ | version.environment
    )


def _epoch(server: Server, request: Sequence[object], title: str, scale: float, unit: str) -> Row:
    assert server.stdin and server.stdout
    print(json.dumps(request), file=server.stdin, flush=True)
    return Row(title, scale * float(server.stdout.readline()), unit)


def _row(servers: Sequence[Server], repeats: int, *case: object) -> Row:
    """Return today's time, as a share of the other version's if there is one."""
    ours, *others = in_turns([partial(_epoch, server, *case) for server in servers], repeats)
    for other in others:
        return replace(ours, ratio=ours.value / other.value, note=f"against {number(other.value)} {other.unit}")
    return ours


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=41)
    parser.add_argument("--images", type=int, default=50_000, help="of 32x32 (50,000)")
    parser.add_argument("--batch-size", type=int, default=BATCH, help=f"({BATCH})")
    parser.add_argument("--folder", type=absolute, help="your own class folders of JPEG files, instead of drawn ones")
    add_commit_option(parser)
    args = parser.parse_args(argv)
    report, size, heading = Report(args.work), args.batch_size, f"÷ {args.against}"
    with scratch_folder(args.work) as scratch, ExitStack() as stack:
        large, small = write_pack(scratch / "large", LARGE, size), write_pack(scratch / "small", SMALL, args.images)
        write_photos(job := Job(args.folder or PHOTO.tree(args.work, size), scratch / "photos", SHORT))
        chosen = [version for version in versions(args.work, args.against) if version is not NO_KERNELS]
        row = partial(_row, [stack.enter_context(_server(version)) for version in chosen], args.repeats)

        cases = [(large, recipe.title, recipe.spec) for recipe in recipes(LARGE)]
        cases += [
            (job.out, "Photos, RandomResizedCrop and flip", USUAL),
            (job.out, "Photos, with RandAugment and mixing", MODERN),
        ]
        rows = [
            row([str(pack), size, spec, _BATCHES * size], title, 1e6 / _BATCHES, "µs") for pack, title, spec in cases
        ]
        report.publish(Table("host-224", f"The host's time for a batch of {size} of {LARGE}", rows, heading))
        rows = [row([small, size, recipe.spec, args.images], recipe.title, 1e3, "ms") for recipe in recipes(SMALL)]
        report.publish(Table("host-32", f"The host's time for an epoch of {args.images:,} of {SMALL}", rows, heading))


if __name__ == "__main__":
    main()
