"""`python -m benchmarks.disk_epoch PACK`: the scale benchmark's fresh process that reads one `disk` epoch.

It prints the seconds to the first batch (from just after `import torch`), the seconds of the epoch, and the most
anonymous memory that it gained.
"""

import json
import sys
import time

import psutil
import torch

import shrinkpack
from benchmarks.harness.processes import anonymous_bytes

if __name__ == "__main__":
    process = psutil.Process()
    before = peak = anonymous_bytes(process)
    start = time.perf_counter()
    loader = shrinkpack.Loader(sys.argv[1], batch_size=256, shuffle=True, device=torch.device("cpu"), placement="disk")
    for step, _ in enumerate(loader):
        if step == 0:
            first_batch = time.perf_counter() - start
        if step % 16 == 0:
            peak = max(peak, anonymous_bytes(process))
    print(json.dumps([first_batch, time.perf_counter() - start, peak - before]))
