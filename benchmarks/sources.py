"""Packing the same files to 32x32 from a tree, from Parquet files and from WebDataset tars.

The Parquet files have the hub's layout, with row groups of 100, and there are four files of each kind. Every run is a
whole process that starts from an empty OUT, so it includes the indexing. Memory is that of the process and its workers.
"""

import io
import shutil
import tarfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness.folders import scratch_folder, warm
from benchmarks.harness.options import parser_for
from benchmarks.harness.processes import Run, Watched, run_shrinkpack
from benchmarks.harness.report import Report, Row, Table, in_turns
from benchmarks.harness.versions import NO_KERNELS, TODAY, Version, add_commit_option, versions
from benchmarks.trees import PHOTO, TINY

CASES = {"photo": (PHOTO, 1), "tiny": (TINY, 15)}  # with how many times --images each has
_FILES, _GROUP = 4, 100


def _as_parquet(files: Sequence[Path], folder: Path) -> Path:
    folder.mkdir()
    schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()})
    for number in range(_FILES):
        own = files[number::_FILES]
        with pq.ParquetWriter(folder / f"train-{number:05}-of-{_FILES:05}.parquet", schema) as writer:
            for group in (own[at : at + _GROUP] for at in range(0, len(own), _GROUP)):
                rows = [{"image": {"bytes": f.read_bytes(), "path": f.name}, "label": _label(f)} for f in group]
                writer.write_table(pa.Table.from_pylist(rows, schema))
    return folder


def _as_tars(files: Sequence[Path], folder: Path) -> Path:
    folder.mkdir()
    for number in range(_FILES):
        with tarfile.open(folder / f"train-{number:03}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
            for at, file in list(enumerate(files))[number::_FILES]:
                for ending, content in ((".cls", b"%d" % _label(file)), (file.suffix, file.read_bytes())):
                    header = tarfile.TarInfo(f"{at:07}{ending}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))
    return folder


def _label(file: Path) -> int:
    return int(file.parent.name.removeprefix("class"))


WRITERS = {"Parquet": _as_parquet, "WebDataset": _as_tars}


def _pack(source: Path, scratch: Path, watch: Watched = None, version: Version = TODAY) -> Run:
    shutil.rmtree(scratch / "out", ignore_errors=True)
    return run_shrinkpack("pack", source, scratch / "out", "--size", 32, watch=watch, environment=version.environment)


def _time(title: str, source: Path, scratch: Path, version: Version) -> Row:
    name = title if version is TODAY else f"{title}, by {version.title}"
    return Row(name, _pack(source, scratch, version=version).seconds, "s")


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for(__doc__, repeats=3)
    parser.add_argument("--images", type=int, default=PHOTO.distinct, help="photos; 15 times as many are tiny (4,000)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="(both)")
    add_commit_option(parser)
    args = parser.parse_args(argv)
    report = Report(args.work)
    ours = [version for version in versions(args.work, args.against) if version is not NO_KERNELS]
    for key in args.cases:
        kind, count = CASES[key][0], CASES[key][1] * args.images
        warm(tree := kind.tree(args.work, count))
        with scratch_folder(args.work) as scratch:
            files = sorted(tree.glob("*/*"))
            sources = {"A tree": tree} | {title: write(files, scratch / title) for title, write in WRITERS.items()}
            turns = [partial(_time, *entry, scratch, version) for entry in sources.items() for version in ours]
            rows = in_turns(turns, args.repeats)
        report.publish(Table(f"sources-{key}", f"Packing {kind.describe(count)} to 32x32", rows, "÷ the tree"))
    rows, files = [], sorted(PHOTO.tree(args.work, args.images).glob("*/*"))
    for title, write in WRITERS.items():
        with scratch_folder(args.work) as scratch:
            few, many = (write(each, scratch / str(len(each))) for each in (files[::2], files * 5))
            small, large = (_pack(source, scratch, "tree").peak_bytes / 1e6 for source in (few, many))
        rows.append(Row(title, large, "MB", large / small, note=f"{small:,.0f} MB for a tenth"))
    report.publish(Table("sources-memory", f"Peak anonymous memory for {5 * len(files):,} photos", rows, "÷ a tenth"))


if __name__ == "__main__":
    main()
