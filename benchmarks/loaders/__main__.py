"""`python -m benchmarks.loaders NAME JOB`: one contender's process. Its last line of output is its timing."""

import json
import sys
from importlib import import_module

import numpy as np
import torch

from benchmarks.harness.epochs import time_epochs
from benchmarks.loaders.job import Job

if __name__ == "__main__":
    name, text = sys.argv[1:]
    job = Job(**json.loads(text))
    torch.empty(1, device=job.device)  # a GPU's start-up is no loader's doing
    # Having freed this, glibc keeps each batch's memory for the next. Every contender gets it.
    np.empty(31 << 20, np.uint8)
    openers = import_module(f"benchmarks.loaders.{name}").prepare(job)
    timing = min((time_epochs(opener, job.seconds) for opener in openers), key=lambda timing: timing.epoch)
    if timing.samples != job.count:
        sys.exit(f"{name} gave {timing.samples} samples of {job.count}")
    print(json.dumps(timing))
