"""nvJPEG through DALI, in batches of 256 on the GPU, from shrunk files in the page cache, with a thread for each core.

Only each crop is decoded. It is tried with most of the work on the GPU's JPEG hardware, and with all of it.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.gpu_recipes import BATCH
from benchmarks.harness.epochs import Opener
from benchmarks.packers.job import Job
from benchmarks.photo_loaders.dali import open_pipeline


def prepare(job: Job) -> Iterator[Opener]:
    return (partial(open_pipeline, job, True, BATCH, device="mixed", hw_decoder_load=share) for share in (0.65, 1.0))
