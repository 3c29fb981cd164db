"""`python -m benchmarks.packers NAME write|sample JOB`: one contender's process."""

import sys
from importlib import import_module

import numpy as np

from benchmarks.packers.job import Job

if __name__ == "__main__":
    name, action, text = sys.argv[1:]
    packer, job = import_module(f"benchmarks.packers.{name}"), Job.parse(text)
    if action == "write":
        job.out.mkdir(parents=True)
        packer.write(job)
    else:
        np.save(job.sample_file, packer.read(job, job.sample_rows))
