"""The floor for JPEG: read each file and decode it with libjpeg-turbo at a reduced scale. Nothing else is done."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from simplejpeg import decode_jpeg

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job


def write(job: Job) -> None:
    def decode(path: str) -> None:
        least = job.shortest_side // job.reduction(path)
        decode_jpeg(Path(path).read_bytes(), min_height=least, min_width=least)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(decode, job.files))
