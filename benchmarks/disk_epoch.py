"""`python -m benchmarks.disk_epoch PACK SAMPLES`: the scale benchmark's fresh process that reads `disk` epochs.

It prints the seconds to the first batch (from just after `import torch`), the seconds of an epoch, and the most
anonymous memory that it gained. It reads at least SAMPLES, because the allocator's slack takes a while to level off.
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
    epochs = -(-int(sys.argv[2]) // len(loader.dataset))
    for step, _ in enumerate(batch for _ in range(epochs) for batch in loader):
        if step == 0:
            first_batch = time.perf_counter() - start
        if step % 16 == 0:
            peak = max(peak, anonymous_bytes(process))
    print(json.dumps([first_batch, (time.perf_counter() - start) / epochs, peak - before]))
