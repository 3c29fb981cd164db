"""`python -m benchmarks.photo_loaders NAME write|load JOB [SECONDS]`: one contender's process."""

import json
import sys
from importlib import import_module

import numpy as np

from benchmarks.harness.epochs import time_epochs
from benchmarks.packers.job import Job

if __name__ == "__main__":
    name, action, text, *seconds = sys.argv[1:]
    contender, job = import_module(f"benchmarks.photo_loaders.{name}"), Job.parse(text)
    if action == "write":
        job.out.mkdir(parents=True)
        contender.write(job)
    else:
        np.empty(31 << 20, np.uint8)  # as in the loading benchmark
        timings = [time_epochs(opener, float(seconds[0])) for opener in contender.prepare(job)]
        if any(timing.samples != len(job.files) for timing in timings):
            sys.exit(f"{name} did not give {len(job.files)} samples")
        print(json.dumps(min(timings, key=lambda timing: timing.epoch)))
