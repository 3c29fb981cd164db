"""A DALI pipeline on the CPU, with a thread for each core: file reader, image decoder, antialiased resize."""

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, types

from benchmarks.harness.cores import CORES
from benchmarks.packers.job import Job
from benchmarks.packers.tensor_file import read, save

__all__ = ["read", "write"]

_BATCH = 32


def write(job: Job) -> None:
    with Pipeline(batch_size=_BATCH, num_threads=CORES, device_id=None) as pipeline:
        files, _ = fn.readers.file(files=job.files)
        images = fn.decoders.image(files, device="cpu", output_type=types.RGB if job.channels == 3 else types.GRAY)
        pipeline.set_outputs(fn.resize(images, size=[job.size, job.size], interp_type=types.INTERP_LINEAR))
    batches = [np.array(pipeline.run()[0].as_tensor()) for _ in range(0, len(job.files), _BATCH)]
    save(job, torch.from_numpy(np.concatenate(batches)[: len(job.files)]).permute(0, 3, 1, 2))
